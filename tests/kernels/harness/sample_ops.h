#pragma once

#include <functional>
#include <vector>

#include "kernels/ops/ops.h"
#include "tests/kernels/harness/operands.h"

namespace ringtune {

// A matrix whose last rows hold random data. Flat ops see its elements end to end.
struct SampleShape {
  int64_t filled_rows;
  int64_t width;  // even
  int64_t skipped_rows = 0;
};

// Makes an array that has `skipped_bytes` and then `content`.
using MakeArray = std::function<Array(int64_t skipped_bytes, const Bytes& content)>;

// One op of each kind on fresh arrays, for tests of what must not change a result. The data is the same in
// every call.
std::vector<Op> sample_ops(DType dtype, const SampleShape& shape, const MakeArray& make_array);

}  // namespace ringtune
