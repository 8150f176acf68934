// Preloaded in front of the simulated GPU, it plants in the program the mistake that SABOTAGE names.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

bool plants(std::string_view mistake) {
  const char* name = std::getenv("SABOTAGE");
  return name != nullptr && name == mistake;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// The names are CUDA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (plants(stream ? "copy does not wait" : "computation does not wait")) return cudaSuccess;
  return next<decltype(cudaStreamWaitEvent)>(__func__)(stream, event, flags);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return plants("host does not wait") ? cudaSuccess : next<decltype(cudaEventSynchronize)>(__func__)(event);
}

// Only ringtune's kernels are launched this way. The second word of most ops is a pointer.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  static std::vector<float> on_host(1);
  const void*& pointer = static_cast<const void**>(arguments[0])[1];
  if (plants("host pointer")) pointer = on_host.data();
  if (plants("host reads the device")) on_host[0] = *static_cast<const float*>(pointer);
  return next<decltype(cudaLaunchKernelExC)>(__func__)(config, function, arguments);
}

// The start-up check, whose matrices are square, is spared.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                            const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  if (m != n && plants("short leading dimension")) lda = m - 1;
  if (m != n && plants("dense leading dimension")) ldb = n;
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                                const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
  return next<GemmEx>(__func__)(handle, of_a, of_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                                c_type, ldc, compute_type, algorithm);
}

cudaError_t cudaSetDevice(int index) {
  auto* set_device = next<decltype(cudaSetDevice)>(__func__);
  if (plants("context on the first GPU")) set_device(0);
  return set_device(index);
}

// Each rank believes that the GPU is its own.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  const cudaError_t status = next<decltype(cudaGetDeviceProperties)>(__func__)(properties, index);
  if (plants("two ranks on one GPU")) properties->pciDomainID = getpid();
  return status;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
