#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {

// One row's dropout.
class RowDropout {
 public:
  __device__ __forceinline__ RowDropout(const DropoutMask& mask, int64_t row, bool is_used = true)
      : probability_(is_used ? mask.probability : 0),
        boost_(1 / (1 - probability_)),
        key_(probability_ == 0 ? 0 : derive_key(mask.token_keys[row], mask.module_key)) {}

  // `values` start at `column`. The product is not fused with a later sum, so its bits are the CPU's.
  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& values, int64_t column) const {
    if (probability_ == 0) return;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = __fmul_rn(values[i], survives_dropout(key_, column + i, probability_) ? boost_ : 0);
    }
  }

 private:
  float probability_;
  float boost_;
  uint64_t key_;
};

}  // namespace ringtune::cuda
