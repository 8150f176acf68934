#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/options/value_words.h"
#include "core/support/words.h"

// The kinds of value that options take: how each is read from words, and where it goes in Options.
namespace ringtune {

struct Options;

// The monostate is "not set".
using OptionValue = std::variant<std::monostate, bool, int64_t, double, std::string, Words>;

// The words that give this value on a command line. None when it is not set.
Words value_as_words(const OptionValue& value);

enum class Arity { kSwitch, kOne, kMany };

struct Field {
  Arity arity = Arity::kOne;
  std::string accepts;  // completes "must be ..."
  // Nothing when the words are not acceptable. Unless the arity is kMany, there is exactly one.
  std::function<std::optional<OptionValue>(const Words&)> parse;
  // Empty for an option that has no member of its own.
  std::function<OptionValue(const Options&)> load;
  std::function<void(Options&, const OptionValue&)> store;
};

struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool includes_high = false;
};

Field boolean(bool Options::* member);
Field boolean(std::optional<bool> Options::* member);
Field whole(int64_t Options::* member, int64_t least, int64_t most);
Field whole(std::optional<int64_t> Options::* member, int64_t least, int64_t most);
Field number(Range range);
Field number(double Options::* member, Range range);
Field number(std::optional<double> Options::* member, Range range);
// A whole number of steps, or below 1 a share of all steps.
Field steps(double Options::* member, Range range);
Field steps(std::optional<double> Options::* member, Range range);
Field byte_size(std::optional<int64_t> Options::* member);
Field text(std::string Options::* member);
// These two expand a leading ~.
Field path(std::string Options::* member);
Field paths(Words Options::* member);
// A path, or kNewestCheckpoint, for which Trainer's true stands.
Field checkpoint_choice(std::string Options::* member);
// A list of words, each kept as it is.
Field names(Words Options::* member);
// Names in any case, of which "none" asks for nothing.
Field trackers(Words Options::* member);
// Words or commas; "all-linear" is the empty list.
Field module_names(Words Options::* member);

// An entry per enumerator, in order: its name, then its other spellings.
using Choices = std::vector<Words>;
Field choice(const Choices& choices);

template <class Enum, class Part>
Field choice(Enum Part::* member_of_part, const Choices& choices) {
  Enum Options::* const member = member_of_part;
  Field field = choice(choices);
  field.load = [=](const Options& options) { return choices[static_cast<size_t>(options.*member)].front(); };
  field.store = [=](Options& options, const OptionValue& value) {
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i].front() == std::get<std::string>(value)) options.*member = static_cast<Enum>(i);
    }
  };
  return field;
}

// A switch that stands for `word` when it is on, and sets nothing when it is off.
Field switch_for(const std::string& word);
// Each word stands for a value of another option.
Field standing_for(const std::vector<std::pair<std::string, OptionValue>>& meanings);

}  // namespace ringtune
