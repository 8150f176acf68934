#include "core/options/deepspeed.h"

#include <algorithm>

#include "core/options/foreign_keys.h"
#include "core/options/value_words.h"
#include "core/support/environment.h"

namespace ringtune {
namespace {

bool is_off(const Setting& setting) {
  return setting.is_empty() || (setting.words.size() == 1 && parse_bool(setting.words.front()) == false);
}

// "auto" takes Trainer's value, which is the option's.
bool follows_the_options(const Setting& setting) {
  if (setting.form == Setting::Form::kMapping)
    return std::ranges::all_of(setting.children, follows_the_options);
  return is_off(setting) || setting.words == Words{"auto"} ||
         (setting.name == "type" && setting.words.size() == 1 &&
          is_among(ascii_lower(setting.words.front()), "adamw warmupdecaylr"));
}

bool changes_nothing(const Setting& entry) {
  if (is_among(
          entry.name,
          "zero_optimization zero_allow_untested_optimizer zero_force_ds_cpu_optimizer aio steps_per_print "
          "wall_clock_breakdown activation_checkpointing communication_data_type dump_state"))
    return true;
  const auto enabled = std::ranges::find(entry.children, "enabled", &Setting::name);
  // bfloat16 is the default on a GPU anyway.
  if (entry.name == "bf16" || entry.name == "bfloat16") return true;
  return follows_the_options(enabled != entry.children.end() ? *enabled : entry);
}

}  // namespace

void answer_deepspeed(const Setting& setting, IgnoredNote& note, Faults& faults) {
  if (is_off(setting)) return;
  faults.check(setting.line, [&] {
    const bool is_path = setting.words.size() == 1 && !setting.words.front().starts_with('{');
    const Path file = is_path ? expand_home(setting.words.front()) : "";
    if (std::error_code absent; is_path && !exists(file, absent))
      reject("{} names {}, which does not exist. If it only asks for sharding, remove the key.",
             setting.place, file.string());
    for (const Setting& entry : is_path ? read_yaml(file, faults) : mapping_of(setting)) {
      if (changes_nothing(entry)) continue;
      reject(
          "{} sets {}, which would change the training. Copy that into options, and set it to \"auto\" "
          "there.",
          setting.place, entry.name);
    }
    note.add(setting.name, kPlannerShards);
  });
}

}  // namespace ringtune
