#include "core/options/foreign_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/options/foreign_keys.h"
#include "core/options/value_words.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Form = Setting::Form;

// Compares by meaning: 0.0 equals 0, and No equals false.
bool same_value(const std::string& word, const std::string& listed) {
  if (listed.ends_with('*')) return word.starts_with(listed.substr(0, listed.size() - 1));
  if (listed == "false" || listed == "true") return parse_bool(word) == parse_bool(listed);
  if (const auto number = parse_real(listed)) return parse_real(word) == number;
  return ascii_lower(word) == listed;
}

// A null or empty value always counts as a match.
bool has_only_values(const Setting& setting, std::string_view values) {
  if (setting.is_empty()) return true;
  if (setting.form != Form::kWords) return false;
  return std::ranges::all_of(setting.words, [&](const std::string& word) {
    return std::ranges::any_of(split_words(values),
                               [&](const std::string& listed) { return same_value(word, listed); });
  });
}

const IgnoredKeys* find_ignored(const Setting& setting) {
  for (const IgnoredKeys& keys : ignored_keys()) {
    if (!is_among(setting.name, keys.names)) continue;
    if (keys.values.empty() || (!setting.is_empty() && has_only_values(setting, keys.values))) return &keys;
  }
  return nullptr;
}

const RefusedKeys* find_refused(std::string_view name) {
  for (const RefusedKeys& keys : refused_keys()) {
    if (is_among(name, keys.names)) return &keys;
  }
  return nullptr;
}

std::string refusal(const Setting& setting, const RefusedKeys& keys) {
  const std::string value =
      setting.form == Form::kWords ? fmt::format(" \"{}\", which is", fmt::join(setting.words, " ")) : "";
  return fmt::format("{} is{} not supported. {}", setting.place, value, keys.advice);
}

}  // namespace

bool is_ignored_key(std::string_view name) {
  return std::ranges::any_of(ignored_keys(),
                             [&](const IgnoredKeys& keys) { return is_among(name, keys.names); });
}

bool is_refused_key(std::string_view name) { return find_refused(name) != nullptr; }

std::vector<Setting> lift_sections(const std::vector<Setting>& settings, Faults& faults) {
  std::vector<Setting> lifted;
  std::vector<Setting> waiting(settings.rbegin(), settings.rend());
  while (!waiting.empty()) {
    Setting setting = std::move(waiting.back());
    waiting.pop_back();
    if (std::ranges::count(section_keys(), setting.name) == 0) {
      lifted.push_back(std::move(setting));
    } else if (!setting.is_empty()) {
      faults.check(setting.line, [&] {
        const std::vector<Setting> entries = mapping_of(setting);
        waiting.insert(waiting.end(), entries.rbegin(), entries.rend());
      });
    }
  }
  return lifted;
}

void IgnoredNote::add(const std::string& name, std::string_view why) {
  names_.push_back(name);
  if (!why.empty() && std::ranges::count(reasons_, why) == 0) reasons_.emplace_back(why);
}

std::string IgnoredNote::text() const {
  return fmt::format("Ignored, as making no difference here: {}.{}{}", fmt::join(names_, ", "),
                     reasons_.empty() ? "" : " ", fmt::join(reasons_, " "));
}

void answer_foreign_settings(SettingMap& layer, IgnoredNote& note, Faults& faults) {
  Words answered;
  for (const auto& [name, setting] : layer) {
    if (const IgnoredKeys* ignored = find_ignored(setting)) {
      // What is turned off asks for nothing. Values stay out of the note, as some are secrets.
      if (!ignored->values.empty() || !has_only_values(setting, "false none"))
        note.add(name, ignored->explained ? ignored->why : "");
    } else if (const RefusedKeys* refused = find_refused(name)) {
      if (!has_only_values(setting, refused->harmless)) faults.add(setting.line, refusal(setting, *refused));
    } else {
      continue;
    }
    answered.push_back(name);
  }
  for (const std::string& name : answered) layer.erase(name);
}

}  // namespace ringtune
