#pragma once

#include "tests/simulated_gpu/model/order.h"

namespace ringtune::simulated_gpu {

// LibTorch's kernels cannot run here. They are counted for the operator that launches them, which is computed
// when it ends.
struct LibraryKernels {
  int count = 0;
  Stream stream = nullptr;
};

// The kernels of the innermost operator that this thread is in, if any.
LibraryKernels*& kernels_of_current_operator();

}  // namespace ringtune::simulated_gpu
