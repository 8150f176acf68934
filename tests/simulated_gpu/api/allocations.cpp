// The CUDA runtime: memory and copies.

#include <sys/mman.h>

#include <algorithm>

#include "tests/simulated_gpu/api/status.h"
#include "tests/simulated_gpu/model/copies.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/report.h"
#include "tests/simulated_gpu/model/settings.h"

using namespace ringtune::simulated_gpu;

namespace {

void check_side(const void* address, bool is_said_to_be_on_device, const char* side) {
  if (is_device_address(address) == is_said_to_be_on_device) return;
  fault("a copy's {} is a {} pointer", side, is_said_to_be_on_device ? "host" : "device");
}

}  // namespace

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return on_gpu([&] {
    *free = free_memory();
    *total = settings().memory_bytes;
  });
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return on_gpu([&] {
    if (!take_memory(bytes)) return cudaErrorMemoryAllocation;
    trace("allocation", "cudaMalloc", fmt::format(R"("bytes":{})", bytes));
    const Bytes block = reserve_addresses(bytes);
    map(block);
    *address = block.data();
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* address) {
  return on_gpu([&] {
    if (!address) return;
    await(clock_of_all_streams(), "cudaFree");
    ledger().give_back(unmap(address).size());
  });
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return on_gpu([&] {
    *address =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*address == MAP_FAILED) return cudaErrorMemoryAllocation;
    trace("allocation", "cudaHostAlloc", fmt::format(R"("bytes":{})", bytes));
    pinned_blocks().add(bytes_at(*address, bytes));
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* address) {
  return on_gpu([&] {
    await(clock_of_all_streams(), "cudaFreeHost");
    munmap(address, pinned_blocks().remove(address).size());
  });
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return on_gpu([&] {
    if (suffers("no-pinning")) return cudaErrorOperatingSystem;
    pinned_blocks().add(bytes_at(address, bytes));
    return cudaSuccess;
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return on_gpu([&] { pinned_blocks().remove(address); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return on_gpu([&] {
    *attributes = {};
    attributes->device = current_index();
    if (is_device_address(address)) attributes->type = cudaMemoryTypeDevice;
    if (pinned_blocks().cover(bytes_at(address, 1))) attributes->type = cudaMemoryTypeHost;
  });
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return on_gpu([&] {
    if (bytes > 0 && kind != cudaMemcpyDefault) {
      check_side(source, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice, "source");
      check_side(destination, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice,
                 "destination");
    }
    queue_copy(stream, bytes_at(destination, bytes), bytes_at(source, bytes));
  });
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return on_gpu([&] {
    const Bytes shadow =
        use_on_device(stream, bytes_at(address, bytes), Use::kWrite, "a memset's destination");
    trace("memset", "cudaMemsetAsync", fmt::format(R"("bytes":{})", bytes));
    if (computes()) {
      std::ranges::fill(shadow, static_cast<std::byte>(value));
    } else {
      fill_with_zeros(shadow);
    }
  });
}
