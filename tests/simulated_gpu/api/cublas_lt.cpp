// cuBLASLt, for products with further terms, and for those in FP8.

#include <cublasLt.h>

#include <cstring>
#include <map>
#include <string>

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/product.h"
#include "tests/simulated_gpu/model/report.h"

using namespace ringtune::simulated_gpu;

namespace {

// What each of its opaque types stands for.
struct Description {
  Matrix matrix{};
  int64_t rows = 0;
  int64_t columns = 0;
  std::map<int, std::string> attributes;

  template <class Value>
  Value attribute(int key, Value value) const {
    if (attributes.contains(key)) attributes.at(key).copy(reinterpret_cast<char*>(&value), sizeof(Value));
    return value;
  }

  Matrix at(const void* data) const {
    return {data, matrix.type, matrix.leading_dimension,
            attribute<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0)};
  }
};

Description& described_by(void* handle) { return *static_cast<Description*>(handle); }

template <class Handle>
cublasStatus_t create(Handle* handle, const Description& description = {}) {
  *handle = reinterpret_cast<Handle>(new Description(description));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* handle, int key, const void* value, size_t bytes) {
  described_by(handle).attributes[key].assign(static_cast<const char*>(value), bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &described_by(handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute_type,
                                        cudaDataType_t /*scale_type*/) {
  if (compute_type != CUBLAS_COMPUTE_32F) fault("only products that sum in float32 are simulated");
  return create(handle);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t key,
                                              const void* value, size_t bytes) {
  return set(handle, key, value, bytes);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading_dimension) {
  return create(
      handle,
      {{nullptr, type, leading_dimension}, static_cast<int64_t>(rows), static_cast<int64_t>(columns)});
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t key, const void* value,
                                                size_t bytes) {
  return set(handle, key, value, bytes);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) { return create(handle); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t key,
                                                    const void* value, size_t bytes) {
  return set(handle, key, value, bytes);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*preference*/, int /*most*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  if (suffers("no-fp8-kernel") && described_by(a).matrix.type == CUDA_R_8F_E4M3)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* /*workspace*/,
                              size_t /*workspace_bytes*/, cudaStream_t stream) {
  const Call call;
  const Description& operation = described_by(description);
  const Description& left = described_by(a_layout);
  const Description& result = described_by(d_layout);
  const auto epilogue = operation.attribute(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT);
  const bool has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (!has_bias && epilogue != CUBLASLT_EPILOGUE_DEFAULT)
    fault("a bias is the only epilogue that is simulated");
  const bool transposes_a = operation.attribute(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N) != CUBLAS_OP_N;
  queue_product(
      stream,
      {.transposes_a = transposes_a,
       .transposes_b = operation.attribute(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N) != CUBLAS_OP_N,
       .m = result.rows,
       .n = result.columns,
       .k = transposes_a ? left.rows : left.columns,
       .alpha = *static_cast<const float*>(alpha),
       .a = left.at(a),
       .b = described_by(b_layout).at(b),
       .beta = *static_cast<const float*>(beta),
       .c = described_by(c_layout).at(c),
       .d = result.at(d),
       .batches = result.attribute<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1),
       .bias = has_bias ? operation.attribute<void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr) : nullptr,
       .row_scales = operation.attribute<void*>(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, nullptr),
       .column_scales = operation.attribute<void*>(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, nullptr)});
  return CUBLAS_STATUS_SUCCESS;
}
