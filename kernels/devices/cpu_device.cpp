#include "kernels/devices/cpu_device.h"

#include <ATen/Parallel.h>

#include "kernels/devices/cpu_allocator.h"
#include "kernels/devices/host_limits.h"
#include "kernels/devices/onednn.h"

namespace ringtune {
namespace {

class FinishedTransfer final : public Transfer {
 public:
  void await_on_device() override {}
  void await_on_host() override {}
};

}  // namespace

CpuDevice::CpuDevice(int local_ranks)
    : CpuDevice({.name = "CPU",
                 .place = at::kCPU,
                 .is_gpu = false,
                 .has_bfloat16 = true,
                 .has_flash_attention = false},
                local_ranks) {}

CpuDevice::CpuDevice(Traits traits, int local_ranks) : Device(std::move(traits)), local_ranks_(local_ranks) {
  CpuAllocator::installed();
  bound_onednn_caches();
}

void CpuDevice::dispatch(const Op& op) {
  std::visit([](const auto& operands) { cpu::run(operands); }, op);
}

at::Tensor CpuDevice::product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& addend) {
  if (!onednn_is_faster(left, right, 1)) return Device::product(left, right, addend);
  at::Tensor result = empty({left.size(0), right.size(1)}, at::kFloat);
  if (addend.defined()) result.copy_(addend);
  multiply_with_onednn(result, left, right, addend.defined(), 1);
  return result;
}

void CpuDevice::multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool adds,
                         float scale) {
  if (onednn_is_faster(left, right, scale)) {
    multiply_with_onednn(result, left, right, adds, scale);
  } else {
    Device::multiply(result, left, right, adds, scale);
  }
}

void CpuDevice::accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                                   float scale) {
  if (left.scalar_type() == at::kFloat) {
    multiply(sum, left.t(), right, /*adds=*/true, scale);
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
