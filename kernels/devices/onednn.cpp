#include "kernels/devices/onednn.h"

#include <ATen/Config.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdlib>

// LibTorch exports this function, but its wheels lack the header. It is weak, so that a release without it
// takes MKL.
namespace at::native {
[[gnu::weak]] void mkldnn_matmul(const Tensor& left, const Tensor& right, const Tensor& result, float beta,
                                 float alpha);
}

namespace ringtune {
namespace {

// A left operand that is not contiguous gets copied, so it is taken in pieces of this many columns.
constexpr int64_t kPieceColumns = 512;
constexpr int64_t kMostCopiedElements = 262'144;
// Below these sizes oneDNN gains nothing.
constexpr int64_t kLeastSide = 32;
constexpr int64_t kLeastMultiplies = 3'000'000;

bool is_amd_with_avx512() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

int64_t columns_at_once(const at::Tensor& left) {
  return left.is_contiguous() ? left.size(1) : kPieceColumns;
}

bool is_transposed(const at::Tensor& matrix) {
  return matrix.stride(0) == 1 && matrix.stride(1) == matrix.size(0);
}

}  // namespace

bool onednn_works() {
  if (AT_MKLDNN_ENABLED() == 0 || &at::native::mkldnn_matmul == nullptr) return false;
  // Even in float32, LibTorch refuses unless oneDNN may use the instructions that bfloat16 needs.
  try {
    const at::Tensor square = at::zeros({2, 2});
    at::native::mkldnn_matmul(square, square, at::zeros({2, 2}), 0, 1);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

bool onednn_is_faster(const at::Tensor& left, const at::Tensor& right, float scale) {
  static const bool suits_processor = is_amd_with_avx512() && onednn_works();
  if (!suits_processor || left.scalar_type() != at::kFloat) return false;
  if (std::min(left.size(0), left.size(1)) < kLeastSide || left.numel() * right.size(1) < kLeastMultiplies)
    return false;
  if (scale != 1 && columns_at_once(left) * right.size(1) > kMostCopiedElements / 2) return false;
  if (left.is_contiguous()) return right.is_contiguous() || is_transposed(right);
  return right.is_contiguous() &&
         (is_transposed(left) || left.size(0) * kPieceColumns <= kMostCopiedElements);
}

void multiply_with_onednn(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                          bool adds, float scale) {
  const int64_t step = columns_at_once(left);
  for (int64_t first = 0; first < left.size(1); first += step) {
    const at::Tensor piece = right.slice(0, first, first + step);
    // Given the scale, oneDNN would take a kernel that is many times slower.
    at::native::mkldnn_matmul(left.slice(1, first, first + step), scale == 1 ? piece : piece.mul(scale),
                              result, adds || first > 0 ? 1 : 0, 1);
  }
}

void bound_onednn_caches() {
  for (const char* name : {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"})
    setenv(name, "96", /*overwrite=*/0);
}

}  // namespace ringtune
