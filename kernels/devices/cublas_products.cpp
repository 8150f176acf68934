#include "kernels/devices/cublas_products.h"

#include "build_info.h"

#if RINGTUNE_HAS_CUDA

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

// cuBLAS is column-major, and a row-major matrix is its own transpose in that order. So each product here is
// given as transpose(result) = transpose(right) * transpose(left).
namespace ringtune {
namespace {

using at::Tensor;

constexpr uint32_t kCublasAlignment = 16;  // bytes

cudaDataType_t cuda_type_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat8_e4m3fn) return CUDA_R_8F_E4M3;
  if (dtype_of(tensor) == DType::kFloat32) return CUDA_R_32F;
  return dtype_of(tensor) == DType::kBfloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

int leading_dimension(const Tensor& matrix) {
  TORCH_CHECK(matrix.stride(1) == 1 || matrix.size(1) == 1);
  return static_cast<int>(std::max(matrix.stride(0), matrix.size(1)));
}

bool is_aligned(const Tensor& matrix) {
  const auto is_whole = [&](int64_t elements) {
    return elements * matrix.element_size() % kCublasAlignment == 0;
  };
  return matrix.stride(-1) == 1 &&
         reinterpret_cast<uintptr_t>(matrix.const_data_ptr()) % kCublasAlignment == 0 &&
         is_whole(matrix.size(-1)) && (matrix.dim() == 1 || is_whole(leading_dimension(matrix)));
}

// One of cuBLASLt's opaque descriptions.
template <class Handle, auto Create, auto Set, auto Destroy>
class Description {
 public:
  explicit Description(auto... arguments) { TORCH_CUDABLAS_CHECK(Create(&handle_, arguments...)); }
  ~Description() { Destroy(handle_); }
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  Handle get() const { return handle_; }
  template <class Value>
  void set(auto attribute, Value value) const {
    TORCH_CUDABLAS_CHECK(Set(handle_, attribute, static_cast<const void*>(&value), sizeof(Value)));
  }

 private:
  Handle handle_ = nullptr;
};

using Operation = Description<cublasLtMatmulDesc_t, cublasLtMatmulDescCreate, cublasLtMatmulDescSetAttribute,
                              cublasLtMatmulDescDestroy>;
using Layout = Description<cublasLtMatrixLayout_t, cublasLtMatrixLayoutCreate,
                           cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutDestroy>;
using Preference = Description<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceCreate,
                               cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceDestroy>;

Layout layout_of(const Tensor& matrix) {
  return Layout(cuda_type_of(matrix), matrix.size(1), matrix.size(0), leading_dimension(matrix));
}

void set_scales(const Operation& operation, const Tensor& of_a, const Tensor& of_b) {
  operation.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_a.const_data_ptr());
  operation.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_b.const_data_ptr());
#if CUBLAS_VERSION >= 120900
  for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
    operation.set(mode, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
#endif
}

// The addresses of some of a batch's matrices, worked out on the device.
Tensor addresses_in(const Tensor& batch, const Tensor& indices) {
  return indices.mul(batch.stride(0) * batch.element_size())
      .add_(reinterpret_cast<int64_t>(batch.const_data_ptr()));
}

Tensor in_tiles(const Tensor& matrix, const Tensor& groups) {
  return matrix.view({groups.numel(), -1, matrix.size(1)});
}

void multiply_aligned_groups(const Tensor& result, const Tensor& left, const Tensor& right,
                             const Tensor& groups, float scale, bool adds) {
  const bool is_transposed = !right.is_contiguous();
  const Tensor stored_right = (is_transposed ? right.mT() : right).select(0, 0);
  const Tensor tiles = at::arange(groups.numel(), groups.options());
  const Tensor a = addresses_in(right, groups);
  const Tensor b = addresses_in(in_tiles(left, groups), tiles);
  const Tensor c = addresses_in(in_tiles(result, groups), tiles);
  const float beta = adds ? 1 : 0;
  TORCH_CUDABLAS_CHECK(cublasGemmBatchedEx(
      at::cuda::getCurrentCUDABlasHandle(), is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
      static_cast<int>(result.size(1)), static_cast<int>(result.size(0) / groups.numel()),
      static_cast<int>(left.size(1)), &scale, static_cast<void* const*>(a.data_ptr()), cuda_type_of(right),
      leading_dimension(stored_right), static_cast<void* const*>(b.data_ptr()), cuda_type_of(left),
      leading_dimension(left), &beta, static_cast<void* const*>(c.data_ptr()), cuda_type_of(result),
      leading_dimension(result), static_cast<int>(groups.numel()), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace

bool cublas_lt_scales_rows(int major) {
  return major == 9 && CUBLAS_VERSION >= 120900 && cublasLtGetVersion() >= 120900;
}

void accumulate_with_cublas(const Tensor& sum, const Tensor& left, const Tensor& right, float scale) {
  TORCH_CHECK(left.size(0) == right.size(0) && left.size(1) == sum.size(0) && right.size(1) == sum.size(1) &&
              left.dtype() == right.dtype());
  const float one = 1;
  TORCH_CUDABLAS_CHECK(cublasGemmEx(
      at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_T, static_cast<int>(sum.size(1)),
      static_cast<int>(sum.size(0)), static_cast<int>(left.size(0)), &scale, right.const_data_ptr(),
      cuda_type_of(right), leading_dimension(right), left.const_data_ptr(), cuda_type_of(left),
      leading_dimension(left), &one, sum.data_ptr<float>(), CUDA_R_32F, leading_dimension(sum),
      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void multiply_grouped_with_cublas(const Tensor& result, const Tensor& left, const Tensor& right,
                                  const Tensor& groups, float scale, bool adds) {
  const int64_t more_inner = aligned_for_products(left.size(1)) - left.size(1);
  const int64_t more_columns = aligned_for_products(result.size(1)) - result.size(1);
  if (more_inner == 0 && more_columns == 0) {
    multiply_aligned_groups(result, left, right, groups, scale, adds);
    return;
  }
  // cuBLAS cannot see addresses that lie on the device, and takes them to be aligned.
  const Tensor wide = at::constant_pad_nd(result, {0, more_columns});
  multiply_aligned_groups(wide, at::constant_pad_nd(left, {0, more_inner}),
                          at::constant_pad_nd(right, {0, more_columns, 0, more_inner}).contiguous(), groups,
                          scale, adds);
  result.copy_(wide.narrow(1, 0, result.size(1)));
}

void accumulate_grouped_with_cublas(const Tensor& sums, const Tensor& left, const Tensor& right,
                                    const Tensor& groups, float scale) {
  const int64_t at_once = std::max<int64_t>(1, kGroupedSumElements / sums.stride(0));
  const float zero = 0;
  for (int64_t first = 0; first < groups.numel(); first += at_once) {
    const Tensor a = in_tiles(right, groups).slice(0, first, first + at_once);
    const Tensor b = in_tiles(left, groups).slice(0, first, first + at_once);
    const Tensor parts = sums.new_empty({a.size(0), sums.size(1), sums.size(2)});
    TORCH_CUDABLAS_CHECK(cublasGemmStridedBatchedEx(
        at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_T, static_cast<int>(sums.size(2)),
        static_cast<int>(sums.size(1)), static_cast<int>(a.size(1)), &scale, a.const_data_ptr(),
        cuda_type_of(a), leading_dimension(right), a.stride(0), b.const_data_ptr(), cuda_type_of(b),
        leading_dimension(left), b.stride(0), &zero, parts.data_ptr(), CUDA_R_32F,
        static_cast<int>(sums.size(2)), parts.stride(0), static_cast<int>(a.size(0)), CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT));
    sums.index_add_(0, groups.slice(0, first, first + at_once), parts);
  }
}

bool multiply_with_cublas_lt(const Tensor& result, const Tensor& left, const Tensor& right,
                             const ProductTerms& terms, cuda::Stream stream, const Tensor& left_scales,
                             const Tensor& right_scales) {
  const bool is_transposed = right.stride(1) != 1;
  const Tensor stored_right = is_transposed ? right.t() : right;
  const Tensor& addend = terms.addend.defined() ? terms.addend : result;
  if (result.numel() == 0 ||
      !std::ranges::all_of(std::array{result, left, stored_right, addend}, is_aligned) ||
      (terms.bias.defined() && !is_aligned(terms.bias)))
    return false;

  const Operation operation(CUBLAS_COMPUTE_32F, CUDA_R_32F);
  operation.set(CUBLASLT_MATMUL_DESC_TRANSA, is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (terms.bias.defined()) {
    operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, terms.bias.const_data_ptr());
  }
  if (left_scales.defined()) set_scales(operation, right_scales, left_scales);
  const size_t workspace_bytes = at::cuda::getCUDABlasLtWorkspaceSize();
  const Preference preference;
  preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
  // A split product's parts are added in float32.
  preference.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                 uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    preference.set(operand, kCublasAlignment);

  const Layout a = layout_of(stored_right);
  const Layout b = layout_of(left);
  const Layout c = layout_of(addend);
  const Layout d = layout_of(result);
  cublasLtHandle_t handle = at::cuda::getCurrentCUDABlasLtHandle();
  cublasLtMatmulHeuristicResult_t kernel{};
  int kernels = 0;
  const cublasStatus_t found = cublasLtMatmulAlgoGetHeuristic(
      handle, operation.get(), a.get(), b.get(), c.get(), d.get(), preference.get(), 1, &kernel, &kernels);
  if (found != CUBLAS_STATUS_SUCCESS || kernels == 0) return false;
  const float beta = terms.addend.defined() ? 1 : 0;
  TORCH_CUDABLAS_CHECK(cublasLtMatmul(handle, operation.get(), &terms.scale, right.const_data_ptr(), a.get(),
                                      left.const_data_ptr(), b.get(), &beta, addend.const_data_ptr(), c.get(),
                                      result.data_ptr(), d.get(), &kernel.algo,
                                      at::cuda::getCUDABlasLtWorkspace(), workspace_bytes, stream));
  return true;
}

}  // namespace ringtune

#endif
