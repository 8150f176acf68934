// The option table as help, as a reference page and as JSON.
#include "core/options/describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/options/foreign_keys.h"
#include "core/options/options.h"
#include "core/options/table.h"
#include "core/support/json.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

constexpr std::string_view kIntroduction = R"(# Options

`ringtune COMMAND [CONFIG.yaml] [--option value]...`

Names and meanings are those of transformers' `TrainingArguments` and TRL's `SFTConfig` and `ModelConfig`.
[Recipes](recipes.md) says how to bring one of their files. This page is generated from the tables in `core/options`.

| To | Write |
|---|---|
| Set an option | `--max_steps 20`, `--max-steps=20`, or `max_steps: 20` in the file, which may also be JSON |
| Name the file | First on the command line, or after `--config` |
| Turn a switch on or off | `--shuffle`, `--shuffle false`, `--no_shuffle` |
| Give a list | `--train_file a.jsonl b.jsonl`, or `train_file: [a.jsonl, b.jsonl]` |
| Unset an option of the file | `--max_length null` |

Flags override the file, under any spelling. Of a repeated flag the last counts, but a list may be given only once.
Unknown names, repeated keys in the file, values out of range and contradictions are refused together, with
status 2.
)";

// Empty when the option is unset.
std::string value_text(const OptionValue& value) {
  return fmt::format("{}", fmt::join(value_as_words(value), " "));
}

std::string default_text(const OptionSpec& option) {
  return option.field.load ? value_text(option.field.load(Options{})) : "";
}

// The option's value, with a word for an unset one, so that it can be shown beside TRL's default.
std::string in_words(const OptionSpec& option, const Options& options) {
  std::string text = value_text(option.field.load(options));
  if (!text.empty()) return text;
  return option.field.arity == Arity::kMany ? "all-linear" : "auto";
}

bool is_default_in_force(std::string_view name, const Options& options) {
  if (options.defaults == Defaults::kTrl || options.given.contains(std::string(name))) return false;
  if (name == "load_in_4bit" || name.starts_with("bnb_4bit")) return options.load_in_4bit;
  // A saved adapter has its own settings.
  if (name.starts_with("lora_")) return options.use_peft && options.adapter.empty();
  if (name == "eval_strategy") return !options.eval_file.empty() || options.eval_split > 0;
  return true;
}

std::string wrapped(const std::string& text, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string lines;
  std::string line;
  for (const std::string& word : split_words(text)) {
    if (!line.empty() && indent + line.size() + 1 + word.size() > kWidth) {
      lines += std::exchange(line, "") + "\n" + std::string(indent, ' ');
    }
    line += (line.empty() ? "" : " ") + word;
  }
  return lines + line;
}

std::string default_sentence(const OptionSpec& option) {
  const std::string fallback = default_text(option);
  return fallback.empty() ? "" : " Default: " + fallback + ".";
}

std::string help_entry(const OptionSpec& option, const std::string& text) {
  constexpr size_t kIndent = 33;
  return fmt::format("  --{:<{}}{}\n", option.name, kIndent - 4, wrapped(text, kIndent));
}

std::string as_code(const Words& words) {
  return words.empty() ? "" : fmt::format("`{}`", fmt::join(words, "`, `"));
}

std::string foreign_keys_markdown() {
  std::string page = fmt::format(
      "\n## Sections\n\nThe entries of these are read as if they stood at the top level:\n{}.\n"
      "\n## Accepted and ignored\n\nThese make no difference here. One note names those that are set.\n"
      "\n| Keys | Why |\n|---|---|\n",
      as_code(section_keys()));
  for (const IgnoredKeys& keys : ignored_keys()) {
    page +=
        fmt::format("| {}{}{} | {} |\n", as_code(split_words(keys.names)),
                    keys.values.empty() ? "" : " when it is ", as_code(split_words(keys.values)), keys.why);
  }
  page +=
      "\n## Refused\n\nThese would change the result. They are accepted when null or empty, or with a value "
      "shown.\n"
      "\n| Keys | Accepted | Why, and what to do |\n|---|---|---|\n";
  for (const RefusedKeys& keys : refused_keys()) {
    page += fmt::format("| {} | {} | {} |\n", as_code(split_words(keys.names)),
                        as_code(split_words(keys.harmless)), keys.advice);
  }
  return page;
}

}  // namespace

nlohmann::ordered_json options_as_json(const Options& options) {
  nlohmann::ordered_json json;
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (!option.field.load) continue;
      nlohmann::ordered_json& entry = json[std::string(option.name)];
      std::visit(
          [&]<class T>(const T& held) {
            if constexpr (!std::is_same_v<T, std::monostate>) entry = held;
          },
          option.field.load(options));
    }
  }
  return json;
}

std::string settings_that_shape_data(const DataOptions& options) {
  Options all;
  static_cast<DataOptions&>(all) = options;
  const nlohmann::ordered_json values = options_as_json(all);
  nlohmann::ordered_json settings{options.prefers_text_column};
  for (const std::string& name : options_with(OptionPolicy::kShapesData)) settings.push_back(values.at(name));
  return json_text(settings);
}

std::vector<std::string> defaults_that_differ_from_trl(const Options& options) {
  std::vector<std::string> differences;
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (option.trl_default.empty() || !is_default_in_force(option.name, options)) continue;
      // A default such as auto may have been resolved to TRL's value.
      if (const std::string ours = in_words(option, options); ours != option.trl_default)
        differences.push_back(fmt::format("{} {} (TRL: {})", option.name, ours, option.trl_default));
    }
  }
  return differences;
}

std::string options_help(std::span<const std::string_view> left_out) {
  std::string help;
  for (const OptionGroup& group : option_table()) {
    if (std::ranges::any_of(left_out, [&](std::string_view start) { return group.title.starts_with(start); }))
      continue;
    help += fmt::format("{}{}:\n", help.empty() ? "" : "\n", group.title);
    for (const OptionSpec& option : group.options) {
      std::string text(option.help);
      if (option.field.arity != Arity::kSwitch) text += " Takes " + option.field.accepts + ".";
      text += default_sentence(option);
      for (const std::string_view old_name : option.old_names) text += fmt::format(" Also --{}.", old_name);
      help += help_entry(option, text);
    }
  }
  return help;
}

std::string brief_options_help(std::string_view names, bool states_defaults) {
  std::string help;
  for (const std::string& name : split_words(names)) {
    const OptionSpec& option = *find_option(name);
    help += help_entry(option, std::string(option.help) + (states_defaults ? default_sentence(option) : ""));
  }
  return help;
}

std::string options_markdown() {
  std::string page(kIntroduction);
  for (const OptionGroup& group : option_table()) {
    page +=
        fmt::format("\n## {}\n\n| Option | Takes | Default | Meaning |\n|---|---|---|---|\n", group.title);
    for (const OptionSpec& option : group.options) {
      std::string meaning(option.help);
      for (const std::string_view old_name : option.old_names)
        meaning += fmt::format(" Also `{}`.", old_name);
      if (!option.trl_default.empty()) meaning += fmt::format(" TRL's default: {}.", option.trl_default);
      const std::string fallback = default_text(option);
      page += fmt::format("| `{}` | {} | {} | {} |\n", option.name, option.field.accepts,
                          fallback.empty() ? "" : "`" + fallback + "`", meaning);
    }
  }
  return page + foreign_keys_markdown();
}

}  // namespace ringtune
