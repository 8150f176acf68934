#pragma once

#include "core/options/foreign_settings.h"

namespace ringtune {

struct Options;

// Turns dataset_name, or a mixture, into train_file and eval_file if it is whole local files, and otherwise
// into data_mixture.
void settle_data_source(Options& options, const SettingMap& settings, IgnoredNote& note, Faults& faults);

}  // namespace ringtune
