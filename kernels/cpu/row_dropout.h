#pragma once

#include "kernels/ops/dropout.h"

namespace ringtune::cpu {

// Calls `body` with a function from a column to what dropout multiplies it by. The body is compiled twice,
// so that nothing is hashed when the probability is 0.
template <class Body>
void with_row_dropout(const DropoutMask& mask, int64_t row, const Body& body) {
  const float probability = mask.probability;
  if (probability == 0) {
    body([](int64_t /*column*/) { return 1.0F; });
    return;
  }
  const uint64_t key = derive_key(mask.token_keys[row], mask.module_key);
  const float boost = 1 / (1 - probability);
  body([=](int64_t column) { return survives_dropout(key, column, probability) ? boost : 0; });
}

}  // namespace ringtune::cpu
