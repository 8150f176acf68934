#include "core/options/field.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/options/options.h"
#include "core/support/environment.h"
#include "core/support/units.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Parsed = std::optional<OptionValue>;

template <class T>
Field stored_in(T Options::* member, Field field) {
  field.load = [=](const Options& options) { return OptionValue(options.*member); };
  field.store = [=](Options& options, const OptionValue& value) { options.*member = std::get<T>(value); };
  return field;
}

template <class T>
Field stored_in(std::optional<T> Options::* member, Field field) {
  field.load = [=](const Options& options) {
    const std::optional<T>& value = options.*member;
    return value ? OptionValue(*value) : OptionValue();
  };
  field.store = [=](Options& options, const OptionValue& value) {
    (options.*member).reset();
    if (const T* held = std::get_if<T>(&value)) options.*member = *held;
  };
  return field;
}

Field true_or_false() {
  return {Arity::kSwitch, "true or false",
          [](const Words& words) { return Parsed(parse_bool(words.front())); }};
}

Field whole_between(int64_t least, int64_t most) {
  return {Arity::kOne, fmt::format("a whole number from {} to {}", least, most),
          [=](const Words& words) -> Parsed {
            const auto value = parse_whole(words.front());
            if (!value || *value < least || *value > most) return std::nullopt;
            return *value;
          }};
}

std::optional<double> parse_within(const std::string& word, Range range) {
  const auto value = parse_real(word);
  if (!value || *value < range.low || *value > range.high) return std::nullopt;
  if (*value == range.high && !range.includes_high) return std::nullopt;
  return range.excludes_low && *value == range.low ? std::nullopt : value;
}

Field steps_or_share(Range range) {
  return {Arity::kOne,
          fmt::format("a whole number{}, or a share between 0 and 1", range.excludes_low ? " above 0" : ""),
          [=](const Words& words) -> Parsed {
            const auto value = parse_within(words.front(), range);
            if (!value || (*value > 1 && *value != std::floor(*value))) return std::nullopt;
            return *value;
          }};
}

Parsed parse_module_names(const Words& words) {
  std::string joined = fmt::format("{}", fmt::join(words, " "));
  std::ranges::replace(joined, ',', ' ');
  Words names = split_words(joined);
  if (std::ranges::find(names, "all-linear") == names.end()) return names;
  return names.size() == 1 ? Parsed(Words()) : std::nullopt;
}

}  // namespace

Words value_as_words(const OptionValue& value) {
  return std::visit(
      []<class T>(const T& held) -> Words {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, Words>) {
          return held;
        } else {
          return {fmt::format("{}", held)};
        }
      },
      value);
}

Field boolean(bool Options::* member) { return stored_in(member, true_or_false()); }

Field boolean(std::optional<bool> Options::* member) { return stored_in(member, true_or_false()); }

Field whole(int64_t Options::* member, int64_t least, int64_t most) {
  return stored_in(member, whole_between(least, most));
}

Field whole(std::optional<int64_t> Options::* member, int64_t least, int64_t most) {
  return stored_in(member, whole_between(least, most));
}

Field number(Range range) {
  std::string accepts =
      fmt::format("a number {} {}", range.excludes_low ? "above" : "of at least", range.low);
  if (std::isfinite(range.high))
    accepts += fmt::format(" and {} {}", range.includes_high ? "at most" : "below", range.high);
  return {Arity::kOne, accepts,
          [=](const Words& words) { return Parsed(parse_within(words.front(), range)); }};
}

Field number(double Options::* member, Range range) { return stored_in(member, number(range)); }

Field number(std::optional<double> Options::* member, Range range) {
  return stored_in(member, number(range));
}

Field steps(double Options::* member, Range range) { return stored_in(member, steps_or_share(range)); }

Field steps(std::optional<double> Options::* member, Range range) {
  return stored_in(member, steps_or_share(range));
}

Field byte_size(std::optional<int64_t> Options::* member) {
  return stored_in(member, {Arity::kOne, "a size such as 12GiB", [](const Words& words) {
                              const auto bytes = parse_bytes(words.front());
                              return bytes == 0 ? std::nullopt : Parsed(bytes);
                            }});
}

Field text(std::string Options::* member) {
  // An unset shell variable leaves an empty word, which must not replace a default such as output_dir's.
  const bool may_be_empty = (Options{}.*member).empty();
  return stored_in(member, {Arity::kOne, may_be_empty ? "text" : "non-empty text", [=](const Words& words) {
                              return may_be_empty || !words.front().empty() ? Parsed(words.front())
                                                                            : std::nullopt;
                            }});
}

Field path(std::string Options::* member) {
  Field field = text(member);
  field.parse = [as_text = field.parse](const Words& words) { return as_text({expand_home(words.front())}); };
  return field;
}

Field checkpoint_choice(std::string Options::* member) {
  Field field = path(member);
  field.accepts = "a path or auto";
  field.parse = [as_path = field.parse](const Words& words) {
    const std::optional<bool> wanted = parse_bool(words.front());
    if (!wanted) return as_path(words);
    return Parsed(std::string(*wanted ? kNewestCheckpoint : ""));
  };
  return field;
}

Field paths(Words Options::* member) {
  Field field = names(member);
  field.accepts = "one or more paths";
  field.parse = [as_names = field.parse](Words words) {
    std::ranges::transform(words, words.begin(), expand_home);
    return as_names(words);
  };
  return field;
}

Field names(Words Options::* member) {
  return stored_in(member, {Arity::kMany, "one or more names", [](const Words& words) {
                              return std::ranges::find(words, "") == words.end() ? Parsed(words)
                                                                                 : std::nullopt;
                            }});
}

Field trackers(Words Options::* member) {
  return stored_in(member, {Arity::kMany, "names of trackers, or none", [](Words words) {
                              for (std::string& word : words) word = ascii_lower(word);
                              std::erase_if(words, [](const std::string& word) {
                                return word.empty() || word == "none" || parse_bool(word) == false;
                              });
                              return Parsed(words);
                            }});
}

Field module_names(Words Options::* member) {
  return stored_in(member, {Arity::kMany, "module names, or all-linear alone", parse_module_names});
}

Field choice(const Choices& choices) {
  std::string accepts = choices.front().front();
  for (size_t i = 1; i < choices.size(); ++i) {
    accepts += (i + 1 == choices.size() ? " or " : ", ") + choices[i].front();
  }
  return {Arity::kOne, accepts, [=](const Words& words) -> Parsed {
            for (const Words& spellings : choices) {
              for (const std::string& spelling : spellings) {
                if (ascii_lower(spelling) == ascii_lower(words.front())) return spellings.front();
              }
            }
            return std::nullopt;
          }};
}

Field switch_for(const std::string& word) {
  Field field = true_or_false();
  field.parse = [=](const Words& words) -> Parsed {
    const auto on = parse_bool(words.front());
    if (!on) return std::nullopt;
    return *on ? OptionValue(word) : OptionValue();
  };
  return field;
}

Field standing_for(const std::vector<std::pair<std::string, OptionValue>>& meanings) {
  Choices choices;
  for (const auto& meaning : meanings) choices.push_back({meaning.first});
  Field field = choice(choices);
  field.parse = [=](const Words& words) -> Parsed {
    for (const auto& [word, value] : meanings) {
      if (word == ascii_lower(words.front())) return value;
    }
    return std::nullopt;
  };
  return field;
}

}  // namespace ringtune
