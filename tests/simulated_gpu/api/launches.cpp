// The CUDA runtime: kernels, with the calls that nvcc writes to register and launch them.

#include <cxxabi.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "tests/simulated_gpu/api/status.h"
#include "tests/simulated_gpu/model/library_kernels.h"
#include "tests/simulated_gpu/model/own_kernels.h"
#include "tests/simulated_gpu/model/report.h"
#include "tests/simulated_gpu/model/settings.h"
#include "tests/stand_in/execution.h"

using namespace ringtune::simulated_gpu;

namespace {

struct Kernel {
  const char* symbol = "";
  size_t shared_bytes = 48 * size_t{1024};  // until it asks for more

  std::string name() const {
    const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                       std::free);
    return plain ? plain.get() : symbol;
  }
};

// Libraries register their kernels before any GPU is chosen, so this has a lock of its own.
Kernel& kernel_at(const void* function) {
  static std::mutex mutex;
  static auto* kernels = new std::unordered_map<const void*, Kernel>;
  const std::scoped_lock lock(mutex);
  return (*kernels)[function];
}

void launch(const cudaLaunchConfig_t& config, const Kernel& kernel, void** arguments) {
  const auto [grid, block] = std::pair(config.gridDim, config.blockDim);
  if (!ringtune::stand_in::is_within_limits({grid.x, grid.y, grid.z}, {block.x, block.y, block.z})) {
    fault("a grid of {}x{}x{} blocks of {}x{}x{} threads for {}", grid.x, grid.y, grid.z, block.x, block.y,
          block.z, kernel.name());
  }
  if (config.dynamicSmemBytes > kernel.shared_bytes)
    fault("{} bytes of shared memory for {}", config.dynamicSmemBytes, kernel.name());

  if (std::string_view(kernel.symbol).starts_with("_ZN8ringtune")) {
    run_own_kernel(kernel.name(), arguments[0], config.stream);
  } else if (LibraryKernels* kernels = kernels_of_current_operator()) {
    *kernels = {kernels->count + 1, config.stream};
  } else {
    fault("{} is launched outside any operator, so nothing can compute it", kernel.name());
  }
}

std::vector<cudaLaunchConfig_t>& pushed_configurations() {
  thread_local std::vector<cudaLaunchConfig_t> configurations;
  return configurations;
}

}  // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return on_gpu([&] { launch(*config, kernel_at(function), arguments); });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream};
  return cudaLaunchKernelExC(&config, function, arguments);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return on_gpu([&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    Kernel& kernel = kernel_at(function);
    kernel.shared_bytes = value;
    if (kernel.shared_bytes > settings().shared_bytes)
      fault("{} asks for {} bytes of shared memory", kernel.name(), value);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  return on_gpu([&] {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    // CUB looks this up among the versions it was built for. On 8.9, LibTorch runs its code for 8.6.
    attributes->binaryVersion = attributes->ptxVersion =
        settings().capability == 89 ? 86 : settings().capability;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*function*/,
                                                                   int threads, size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  return on_gpu([&] { *blocks = settings().threads_per_multiprocessor / threads; });
}

extern "C" {

void** __cudaRegisterFatBinary(void* /*code*/) {
  static void* handle = nullptr;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*handle*/, const void* function, const char* /*address*/,
                            const char* symbol) {
  kernel_at(function).symbol = symbol;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_configurations().push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const cudaLaunchConfig_t config = pushed_configurations().back();
  pushed_configurations().pop_back();
  *grid = config.gridDim;
  *block = config.blockDim;
  *shared_bytes = config.dynamicSmemBytes;
  *stream = config.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
