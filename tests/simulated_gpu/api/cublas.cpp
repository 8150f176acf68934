#include <cublas_v2.h>

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/product.h"
#include "tests/simulated_gpu/model/report.h"
#include "tests/simulated_gpu/model/settings.h"

using namespace ringtune::simulated_gpu;

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
};

namespace {

// A handle takes memory outside LibTorch's allocator, which is why a full card fails in cublasCreate.
constexpr size_t kHandleBytes = 8 * kMebibyte;

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const Call call;
  if (!take_memory(kHandleBytes)) return CUBLAS_STATUS_ALLOC_FAILED;
  trace("allocation", "cublasCreate", fmt::format(R"("bytes":{})", kHandleBytes));
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* /*workspace*/, size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->math_mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  *mode = handle->math_mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t of_a,
                                          cublasOperation_t of_b, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t compute_type,
                                          cublasGemmAlgo_t /*algorithm*/) {
  const Call call;
  if (compute_type != CUBLAS_COMPUTE_32F) fault("only products that sum in float32 are simulated");
  const Matrix result{c, c_type, ldc, c_stride};
  queue_product(handle->stream, {.transposes_a = of_a != CUBLAS_OP_N,
                                 .transposes_b = of_b != CUBLAS_OP_N,
                                 .m = m,
                                 .n = n,
                                 .k = k,
                                 .alpha = *static_cast<const float*>(alpha),
                                 .a = {a, a_type, lda, a_stride},
                                 .b = {b, b_type, ldb, b_stride},
                                 .beta = *static_cast<const float*>(beta),
                                 .c = result,
                                 .d = result,
                                 .batches = batches});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b,
                                   int m, int n, int k, const void* alpha, const void* const* a,
                                   cudaDataType a_type, int lda, const void* const* b, cudaDataType b_type,
                                   int ldb, const void* beta, void* const* c, cudaDataType c_type, int ldc,
                                   int batches, cublasComputeType_t compute_type,
                                   cublasGemmAlgo_t /*algorithm*/) {
  const Call call;
  if (compute_type != CUBLAS_COMPUTE_32F) fault("only products that sum in float32 are simulated");
  const Matrix result{static_cast<const void*>(c), c_type, ldc};
  queue_product_by_addresses(handle->stream, {of_a != CUBLAS_OP_N,
                                              of_b != CUBLAS_OP_N,
                                              m,
                                              n,
                                              k,
                                              *static_cast<const float*>(alpha),
                                              {static_cast<const void*>(a), a_type, lda},
                                              {static_cast<const void*>(b), b_type, ldb},
                                              *static_cast<const float*>(beta),
                                              result,
                                              result,
                                              batches});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                            const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, of_a, of_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
                                    beta, c, c_type, ldc, 0, 1, compute_type, algorithm);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t of_a,
                                         cublasOperation_t of_b, int m, int n, int k, const float* alpha,
                                         const float* a, int lda, long long a_stride, const float* b, int ldb,
                                         long long b_stride, const float* beta, float* c, int ldc,
                                         long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, of_a, of_b, m, n, k, alpha, a, CUDA_R_32F, lda, a_stride, b,
                                    CUDA_R_32F, ldb, b_stride, beta, c, CUDA_R_32F, ldc, c_stride, batches,
                                    CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b, int m,
                           int n, int k, const float* alpha, const float* a, int lda, const float* b, int ldb,
                           const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, of_a, of_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0,
                                   1);
}
