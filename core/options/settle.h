#pragma once

#include "core/options/options.h"
#include "core/options/settings.h"

namespace ringtune {

// Once each option has its value: finds those that contradict each other, and sets what follows from others.
void settle_together(Options& options, const SettingMap& settings, Faults& faults);

}  // namespace ringtune
