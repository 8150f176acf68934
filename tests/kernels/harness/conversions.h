#pragma once

#include <cstdint>

#include "kernels/ops/dtype.h"

namespace ringtune {

// Checks a 16-bit type's conversions: `widen` of every value, and `narrow` at, beside and midway between
// them.
void check_conversions(DType dtype, float (*widen)(uint16_t), uint16_t (*narrow)(float));

}  // namespace ringtune
