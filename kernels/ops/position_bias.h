#pragma once

#include "kernels/ops/dtype.h"

namespace ringtune {

// What is added to an attention score, by the head and by how far the key lies after the query.
struct PositionBias {
  const float* values = nullptr;  // [heads, 2 * reach + 1]; null for none
  int64_t reach = 0;              // keys that are further away get what those at this distance do

  RINGTUNE_HOST_DEVICE int64_t index_of(int64_t head, int64_t distance) const {
    const int64_t at_most = distance < reach ? distance : reach;
    return head * (2 * reach + 1) + reach + (at_most > -reach ? at_most : -reach);
  }
  RINGTUNE_HOST_DEVICE float at(int64_t head, int64_t distance) const {
    return values != nullptr ? values[index_of(head, distance)] : 0;
  }
};

}  // namespace ringtune
