#pragma once

#include <string_view>
#include <vector>

#include "core/options/field.h"
#include "core/options/policy.h"

namespace ringtune {

struct OptionSpec {
  // It has no default, so a row without a policy does not compile.
  struct RequiredPolicy {
    RequiredPolicy(OptionPolicy policy) : value(policy) {}  // NOLINT(misc-explicit-constructor)
    OptionPolicy value;
  };

  std::string_view name;
  RequiredPolicy policy;
  Field field;
  std::string_view help;
  std::vector<std::string_view> old_names;
  std::string_view trl_default;  // where it differs from ours
  std::string_view sets;         // the option that this one is another way to set
  bool yields = false;           // a later row that sets the same option wins, instead of contradicting it
  bool may_be_null = false;      // null is its default in Trainer or TRL, and stands for ours
};

struct OptionGroup {
  std::string_view title;
  std::vector<OptionSpec> options;
};

inline constexpr std::string_view kPreferenceGroup = "Preference tuning";
inline constexpr std::string_view kSlurmGroup = "Slurm";

// Drives the flags, the YAML file, the help, the reference page and the summary.
const std::vector<OptionGroup>& option_table();
const std::vector<OptionSpec>& options_of_group(std::string_view title);

// The options that name data sets in the ways of TRL and the alignment-handbook.
Words data_set_keys();

// Finds an option by its current or an old name. Returns null when there is none.
const OptionSpec* find_option(std::string_view name);

}  // namespace ringtune
