#pragma once

#include "core/options/foreign_settings.h"

namespace ringtune {

struct Options;

// Turns dataset_name, or a mixture, into train_file and eval_file. What is not in local files is refused with
// the command that exports it.
void settle_data_source(Options& options, const SettingMap& settings, IgnoredNote& note, Faults& faults);

}  // namespace ringtune
