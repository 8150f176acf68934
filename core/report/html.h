#pragma once

#include <fmt/core.h>

#include <string>

#include "core/support/log.h"

// What ringtune's pages are built from. They have no script, and load nothing.
namespace ringtune {

inline constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6878; --rule: #dde2ea; --paper: #fff; --mark: #2463c9 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ef; --faint: #9aa5b5; --rule: #333c4a; --paper: #14181f; --mark: #72a7ff } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1000px;
  margin: 0 auto; padding: 8px 20px 40px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin-bottom: 4px } h2 { font-size: 18px; margin: 28px 0 8px }
small, th, dt { color: var(--faint); font-weight: normal }
.tiles { display: flex; flex-wrap: wrap; gap: 8px 40px } dd { margin: 0; font-size: 21px }
.columns { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); gap: 12px 40px }
figure { margin: 0 } svg { width: 100% } svg text { fill: var(--faint); font-size: 13px }
.grid { stroke: var(--rule) } polyline { fill: none; stroke: var(--mark); stroke-width: 1.8; stroke-linejoin: round }
polygon { fill: var(--mark); stroke: var(--mark); stroke-linejoin: round; opacity: .3 } circle, rect { fill: var(--mark) }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
#classes { display: block; overflow-x: auto }
th, td { text-align: left; vertical-align: top; padding: 3px 12px 3px 0; border-bottom: 1px solid var(--rule) }
th, td:first-child { min-width: 5em } progress { width: 100%; accent-color: var(--mark) }
.c1 { --mark: #d9730d } .c2 { --mark: #2a9d5c } .c3 { --mark: #c93a7b } .c4 { --mark: #8a63d2 }
.c5 { --mark: #149aa6 } .c6 { --mark: #a08c1c } .c7 { --mark: #808896 } .key { color: var(--mark) }
#samples { table-layout: fixed } #samples td { white-space: pre-wrap }
.error { border-left: 4px solid #d33; padding-left: 12px; white-space: pre-wrap }
</style>
)";

// Markup. What is not of this type is escaped on its way into the page.
struct Html {
  std::string markup;
};

inline std::string markup_of(const Html& html) { return html.markup; }

std::string markup_of(const auto& value) {
  std::string markup;
  for (const char letter : log::printable(fmt::format("{}", value))) {
    const bool is_special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    markup += is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return markup;
}

Html html(std::string_view pattern, const auto&... values) {
  return {fmt::format(fmt::runtime(pattern), markup_of(values)...)};
}

inline void operator+=(Html& page, const Html& more) { page.markup += more.markup; }

Html cells(std::string_view tag, const auto&... values) {
  Html row;
  ((row += html("<{0}>{1}</{0}>", tag, values)), ...);
  return html("<tr>{}</tr>", row);
}

inline Html section(std::string_view title, const Html& content) {
  return content.markup.empty() ? Html() : html("<section><h2>{}</h2>{}</section>\n", title, content);
}

}  // namespace ringtune
