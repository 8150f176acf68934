#include "kernels/devices/cpu_device.h"

#include <ATen/Parallel.h>

#include "kernels/cpu/avx2_products.h"
#include "kernels/cpu/thin_products.h"
#include "kernels/devices/cpu_allocator.h"
#include "kernels/devices/host_limits.h"
#include "kernels/devices/onednn.h"
#include "kernels/multiply_tiles.h"
#include "kernels/widened_fp8.h"

namespace ringtune {
namespace {

class FinishedTransfer final : public Transfer {
 public:
  void await_on_device() override {}
  void await_on_host() override {}
};

bool is_thin(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right) {
  constexpr int64_t kFewestTokens = 32;
  constexpr int64_t kMostCopiedElements = 262'144;
  const auto is_small = [](const at::Tensor& matrix) {
    const int64_t side = std::min(matrix.size(0), matrix.size(1));
    return side >= kProductAlignment && side <= cpu::kThinSide && matrix.numel() <= kMostCopiedElements;
  };
  if (left.scalar_type() != at::kFloat || result.stride(1) != 1) return false;
  if (left.stride(1) == 1) return left.size(0) >= kFewestTokens && is_small(right);
  return left.stride(0) == 1 && right.stride(1) == 1 && left.size(1) >= kFewestTokens && is_small(result);
}

cpu::Matrix matrix_of(const at::Tensor& matrix) { return {matrix.data_ptr<float>(), matrix.stride(0)}; }

bool suits_avx2(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right) {
  return cpu::avx2_products_are_fastest() && left.scalar_type() == at::kFloat && result.stride(1) == 1 &&
         left.stride(1) == 1 && (right.stride(0) == 1 || right.stride(1) == 1);
}

// With few rows, copying the right operand takes longer than the arithmetic.
bool is_large(const at::Tensor& left, const at::Tensor& right) {
  constexpr int64_t kLeastSide = 32;
  return std::min({left.size(0), left.size(1), right.size(1)}) >= kLeastSide;
}

// The left operand has a row for each token.
void multiply_thin(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool adds,
                   float scale) {
  const at::Tensor scaled = right.clone(at::MemoryFormat::Contiguous).mul_(scale);
  cpu::multiply_tokens({matrix_of(result), matrix_of(left), matrix_of(scaled), left.size(0), left.size(1),
                        right.size(1), adds},
                       multiply_tiles);
}

// The right operand has a row for each token, and the result is thin.
void sum_thin(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool adds,
              float scale) {
  const bool is_tall = result.size(0) > result.size(1);
  const at::Tensor thin = is_tall ? right : left.t();
  const at::Tensor wide = is_tall ? left.t() : right;
  cpu::TileProduct product{
      matrix_of(result), matrix_of(thin), matrix_of(wide), thin.size(1), thin.size(0), wide.size(1), adds};
  if (cpu::avx2_products_are_fastest()) {
    cpu::sum_over_tokens_with_avx2(product, {is_tall, scale, at::get_num_threads()});
    return;
  }
  const at::Tensor sums = thin.new_zeros({thin.size(1), wide.size(1)});
  product.result = matrix_of(sums);
  cpu::sum_over_tokens(product, multiply_tiles);
  if (!adds) result.zero_();
  result.add_(is_tall ? sums.t() : sums, scale);
}

// Calls visit(group, what cuts a matrix to its rows) for each group that has any.
template <class Visit>
void for_each_group(const at::Tensor& groups, const Visit& visit) {
  const std::span all(groups.const_data_ptr<int64_t>(), groups.numel());
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::upper_bound(first, all.end(), *first);
    visit(*first, [&](const at::Tensor& matrix) {
      const int64_t tile = matrix.size(0) / groups.numel();
      return matrix.narrow(0, (first - all.begin()) * tile, (end - first) * tile);
    });
    first = end;
  }
}

}  // namespace

CpuDevice::CpuDevice(int local_ranks)
    : CpuDevice({.name = "CPU",
                 .place = at::kCPU,
                 .is_gpu = false,
                 .has_bfloat16 = true,
                 .has_flash_attention = false,
                 .has_fp8 = true,
                 .fp8_adds_in_place = true},
                local_ranks) {}

CpuDevice::CpuDevice(Traits traits, int local_ranks) : Device(std::move(traits)), local_ranks_(local_ranks) {
  CpuAllocator::installed();
}

void CpuDevice::dispatch(const Op& op) {
  std::visit([](const auto& operands) { cpu::run(operands); }, op);
}

void CpuDevice::multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                         const ProductTerms& terms) {
  const bool adds = start_from_terms(result, terms);
  const bool has_thin_side = is_thin(result, left, right);
  if (suits_avx2(result, left, right) && (has_thin_side || is_large(left, right))) {
    const bool is_transposed = right.stride(1) != 1;
    const auto kernel = has_thin_side ? cpu::multiply_tokens_with_avx2 : cpu::multiply_with_avx2;
    kernel({matrix_of(result), matrix_of(left), matrix_of(is_transposed ? right.t() : right), left.size(0),
            left.size(1), right.size(1), adds},
           {is_transposed, terms.scale, at::get_num_threads()});
  } else if (has_thin_side) {
    (left.stride(1) == 1 ? multiply_thin : sum_thin)(result, left, right, adds, terms.scale);
  } else if (onednn_is_faster(left, right, terms.scale)) {
    multiply_with_onednn(result, left, right, adds, terms.scale);
  } else {
    result.addmm_(left, right, adds ? 1 : 0, terms.scale);
  }
}

void CpuDevice::multiply_fp8(const at::Tensor& result, const Fp8Matrix& left, const Fp8Matrix& right,
                             const ProductTerms& terms) {
  multiply_widened_fp8(*this, result, left, right, terms);
}

void CpuDevice::accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                                   float scale) {
  if (left.scalar_type() == at::kFloat) {
    multiply(sum, left.t(), right, {.addend = sum, .scale = scale});
    return;
  }
  // The product goes in pieces, so that the float32 copies stay small.
  constexpr int64_t kRows = 256;
  constexpr int64_t kColumns = 2048;
  for (int64_t row = 0; row < left.size(0); row += kRows) {
    const at::Tensor wide_right = right.slice(0, row, row + kRows).to(at::kFloat);
    for (int64_t column = 0; column < left.size(1); column += kColumns) {
      const at::Tensor piece = left.slice(0, row, row + kRows).slice(1, column, column + kColumns);
      sum.slice(0, column, column + kColumns).addmm_(piece.to(at::kFloat).t(), wide_right, 1, scale);
    }
  }
}

void CpuDevice::multiply_grouped(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                                 const at::Tensor& groups, float scale, bool adds) {
  for_each_group(groups, [&](int64_t group, const auto& rows_of) {
    multiply(rows_of(result), rows_of(left), right.select(0, group),
             {.addend = adds ? rows_of(result) : at::Tensor(), .scale = scale});
  });
}

void CpuDevice::accumulate_grouped(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right,
                                   const at::Tensor& groups, float scale) {
  for_each_group(groups, [&](int64_t group, const auto& rows_of) {
    accumulate_product(sums.select(0, group), rows_of(left), rows_of(right), scale);
  });
}

std::unique_ptr<Transfer> CpuDevice::start_copy(const at::Tensor& destination, const at::Tensor& source) {
  destination.copy_(source);
  return std::make_unique<FinishedTransfer>();
}

int64_t CpuDevice::free_bytes() { return free_host_bytes() / local_ranks_; }

int64_t CpuDevice::used_bytes() const { return CpuAllocator::installed().used_bytes(); }

int64_t CpuDevice::peak_bytes() const { return CpuAllocator::installed().peak_bytes(); }

void CpuDevice::limit_memory(int64_t bytes) { CpuAllocator::installed().set_limit(bytes); }

void set_cpu_threads(int threads) { at::set_num_threads(threads); }

}  // namespace ringtune
