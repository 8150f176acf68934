#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {

void run(const L2Norm& op) {
  const int64_t part_size = divide_up(op.count, kL2NormParts);
  parallel_for(kL2NormParts, part_size, [op, part_size](int64_t part) {
    const int64_t start = std::min(part * part_size, op.count);
    op.part_sums[part] = sum(std::min(part_size, op.count - start), [=](int64_t i) {
      const double value = op.values[start + i];
      return value * value;
    });
  });
  *op.norm =
      static_cast<float>(std::sqrt(sum(kL2NormParts, [&](int64_t part) { return op.part_sums[part]; })));
}

}  // namespace ringtune::cpu
