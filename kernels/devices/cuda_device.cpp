#include "kernels/devices/cuda_device.h"

#include "build_info.h"

#if RINGTUNE_HAS_CUDA

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstring>

#include "kernels/devices/cards.h"
#include "kernels/devices/cublas_products.h"
#include "kernels/out_of_memory.h"
#include "kernels/widened_fp8.h"

namespace ringtune {
namespace {

class CudaTransfer final : public Transfer {
 public:
  CudaTransfer(at::Tensor destination, at::Tensor source, c10::cuda::CUDAStream compute,
               c10::cuda::CUDAStream copies)
      : destination_(std::move(destination)), source_(std::move(source)), compute_(compute) {
    // The destination's memory may have been freed by work that is still queued.
    at::cuda::CUDAEvent queued;
    queued.record(compute);
    queued.block(copies);
    const c10::cuda::CUDAStreamGuard guard(copies);
    destination_.copy_(source_, /*non_blocking=*/true);
    done_.record(copies);
  }

  // The allocator reuses freed memory in the compute stream's order, so that stream must not pass the copy.
  ~CudaTransfer() override {
    if (!awaited_) C10_CUDA_CHECK_WARN(cudaStreamWaitEvent(compute_.stream(), done_.event(), 0));
  }

  void await_on_device() override {
    done_.block(compute_);
    awaited_ = true;
  }
  void await_on_host() override {
    done_.synchronize();
    awaited_ = true;
  }

 private:
  at::Tensor destination_;
  at::Tensor source_;
  c10::cuda::CUDAStream compute_;
  at::cuda::CUDAEvent done_;
  bool awaited_ = false;
};

// All computation is on the default stream, in the backward thread too.
class CudaDevice final : public Device {
 public:
  CudaDevice(c10::DeviceIndex index, const cudaDeviceProp& properties)
      : Device({.name = fmt::format("GPU {} ({})", static_cast<int>(index), properties.name),
                .place = at::Device(at::kCUDA, index),
                .is_gpu = true,
                .has_bfloat16 = 10 * properties.major >= kAmpere,
                .has_flash_attention = 10 * properties.major >= kAmpere,
                .has_fp8 = 10 * properties.major + properties.minor >= kAda,
                .fp8_adds_in_place = cublas_lt_scales_rows(properties.major)}),
        index_(index),
        total_bytes_(properties.totalGlobalMem),
        compute_(c10::cuda::getDefaultCUDAStream(index)),
        copies_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)) {}

  void multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                const ProductTerms& terms) override {
    const bool would_copy =
        terms.bias.defined() ||
        (terms.addend.defined() && terms.addend.const_data_ptr() != result.const_data_ptr());
    if (would_copy && multiply_with_cublas_lt(result, left, right, terms, stream())) return;
    result.addmm_(left, right, start_from_terms(result, terms) ? 1 : 0, terms.scale);
  }

  void multiply_fp8(const at::Tensor& result, const Fp8Matrix& left, const Fp8Matrix& right,
                    const ProductTerms& terms) override {
    const at::Tensor& addend = terms.addend;
    if (addend.defined() && traits().fp8_adds_in_place &&
        multiply_with_cublas_lt(result, left.codes, right.codes.t(), terms, stream(), left.scales,
                                right.scales))
      return;
    const bool is_in_place = addend.defined() && addend.const_data_ptr() == result.const_data_ptr();
    at::Tensor output = is_in_place ? result.new_empty(result.sizes()) : result;
    try {
      at::_scaled_mm_out(output, left.codes, right.codes.t(), left.scales, right.scales.view({1, -1}),
                         terms.bias.defined() ? std::optional(terms.bias) : std::nullopt,
                         /*scale_result=*/std::nullopt, result.scalar_type(), /*use_fast_accum=*/false);
    } catch (const c10::Error& error) {
      // On Hopper, cuBLASLt has no kernel for some products of few rows with a wide matrix.
      const bool has_no_kernel = error.msg().find("CUBLAS_STATUS_NOT_SUPPORTED") != std::string::npos;
      if (!has_no_kernel || !traits().fp8_adds_in_place) throw;
      multiply_widened_fp8(*this, output, left, right, {.bias = terms.bias});
    }
    if (addend.defined()) result.add_(is_in_place ? output : addend);
  }

  void accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                          float scale) override {
    accumulate_with_cublas(sum, left, right, scale);
  }

  void multiply_grouped(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& groups, float scale, bool adds) override {
    multiply_grouped_with_cublas(result, left, right, groups, scale, adds);
  }

  void accumulate_grouped(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right,
                          const at::Tensor& groups, float scale) override {
    accumulate_grouped_with_cublas(sums, left, right, groups, scale);
  }

  cuda::Stream stream() const override { return compute_.stream(); }
  void synchronize() override { compute_.synchronize(); }

  void when_done(const std::function<void()>& callback) override {
    using Callback = std::function<void()>;
    const auto call = [](void* owned) { (*std::unique_ptr<Callback>(static_cast<Callback*>(owned)))(); };
    C10_CUDA_CHECK(
        cudaLaunchHostFunc(compute_.stream(), call, std::make_unique<Callback>(callback).release()));
  }

  at::Tensor pinned(at::IntArrayRef sizes, at::ScalarType type) const override {
    // LibTorch rounds each block up to a power of two and keeps it for good, which only suits small ones.
    constexpr size_t kLargestCachedBytes = size_t{1} << 24U;
    const size_t bytes = c10::multiply_integers(sizes) * c10::elementSize(type);
    if (bytes <= kLargestCachedBytes) return at::empty(sizes, at::TensorOptions(type).pinned_memory(true));

    ++large_pinned_blocks_;
    void* block = nullptr;
    if (cudaHostAlloc(&block, bytes, cudaHostAllocDefault) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      throw std::bad_alloc();
    }
    const auto release = [](void* held) {
      // A copy may still be using it.
      C10_CUDA_CHECK_WARN(cudaDeviceSynchronize());
      C10_CUDA_CHECK_WARN(cudaFreeHost(held));
    };
    return at::from_blob(block, sizes, release, at::TensorOptions(type));
  }

  std::shared_ptr<void> pin(std::span<std::byte> memory) const override {
    if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    return {memory.data(), [](void* start) {
              C10_CUDA_CHECK_WARN(cudaDeviceSynchronize());
              C10_CUDA_CHECK_WARN(cudaHostUnregister(start));
            }};
  }

  std::unique_ptr<Transfer> start_copy(const at::Tensor& destination, const at::Tensor& source) override {
    return std::make_unique<CudaTransfer>(destination, source, compute_, copies_);
  }

  int64_t free_bytes() override {
    synchronize();
    c10::cuda::CUDACachingAllocator::emptyCache();
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  int64_t used_bytes() const override { return allocated().current; }
  int64_t peak_bytes() const override { return allocated().peak; }
  int64_t driver_allocations() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).num_device_alloc + large_pinned_blocks_;
  }

  void limit_memory(int64_t bytes) override {
    const double fraction = static_cast<double>(bytes) / static_cast<double>(total_bytes_);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(fraction, 1.0), index_);
  }

 protected:
  void dispatch(const Op& op) override {
    std::visit([&](const auto& operands) { cuda::run(operands, stream()); }, op);
  }
  void push_range(const char* name) override { nvtxRangePushA(name); }
  void pop_range() override { nvtxRangePop(); }

 private:
  c10::CachingAllocator::Stat allocated() const {
    constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).allocated_bytes[kAllPools];
  }

  c10::DeviceIndex index_;
  size_t total_bytes_;
  c10::cuda::CUDAStream compute_;
  c10::cuda::CUDAStream copies_;
  mutable std::atomic<int64_t> large_pinned_blocks_ = 0;
};

// Micro-batches differ in size, and fixed segments would fill with gaps. So expandable segments replace
// the environment's settings, such as max_split_size_mb, unless those turn them off.
void configure_allocator(c10::DeviceIndex device) {
  for (const char* variable : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) {
    const char* settings = std::getenv(variable);
    if (settings != nullptr && std::strstr(settings, "expandable_segments:False") != nullptr) return;
  }
  c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  // Some vGPUs and WSL2 lack a part of virtual memory management, and only trying shows every such case.
  try {
    at::empty({1}, at::TensorOptions(at::Device(at::kCUDA, device)));
  } catch (const c10::Error& error) {
    if (is_out_of_memory(error)) throw;
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
  }
}

bool is_opened = false;

}  // namespace

bool has_opened_cuda_device() { return is_opened; }

std::unique_ptr<Device> open_cuda_device(int index) {
  is_opened = true;
  const auto device = static_cast<c10::DeviceIndex>(index);
  C10_CUDA_CHECK(cudaSetDevice(index));
  at::globalContext().lazyInitDevice(at::kCUDA);
  configure_allocator(device);
  // Otherwise cuBLAS may add a split product's parts in 16 bits, and the head's and LoRA's sums are long.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  return std::make_unique<CudaDevice>(device, *at::cuda::getDeviceProperties(device));
}

}  // namespace ringtune

#else

bool ringtune::has_opened_cuda_device() { return false; }

std::unique_ptr<ringtune::Device> ringtune::open_cuda_device(int /*index*/) {
  TORCH_CHECK(false, "this build has no GPU code, because ", build::kCpuOnlyBecause);
}

#endif
