#pragma once

#include "core/layers/pass.h"
#include "kernels/devices/cards.h"

// How fast a device is, for the planner.
namespace ringtune {

Rates rates_of(const Card& card, DType dtype);

// A card that is known has its rates by name. Any other device is timed for some hundredths of a second.
Rates rates_of(const Compute& compute);

}  // namespace ringtune
