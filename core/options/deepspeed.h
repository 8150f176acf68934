#pragma once

#include "core/options/foreign_settings.h"

namespace ringtune {

// Notes a DeepSpeed configuration that only asks for sharding, and rejects one that sets anything else.
void answer_deepspeed(const Setting& setting, IgnoredNote& note, Faults& faults);

}  // namespace ringtune
