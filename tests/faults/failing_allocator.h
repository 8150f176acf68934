#pragma once

#include <c10/core/CPUAllocator.h>

#include <utility>

#include "core/support/environment.h"
#include "core/support/files.h"
#include "kernels/device.h"
#include "kernels/devices/cpu_allocator.h"
#include "tests/faults/failed_allocations.h"

namespace ringtune {

class FailingAllocator final : public c10::Allocator {
 public:
  static FailingAllocator& installed() {
    static auto* allocator = new FailingAllocator;  // never destroyed: LibTorch frees tensors at exit
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    failures.count_allocation();
    return CpuAllocator::installed().allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return CpuAllocator::installed().raw_deleter(); }
  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

  FailedAllocations failures{environment("FAILED_ALLOCATIONS").value_or("")};

 private:
  FailingAllocator() { c10::SetCPUAllocator(this, /*priority=*/2); }
};

// With FAILS_IN_INFERENCE, the first rotation counts as an update.
template <class Base>
class WithFailures : public Base {
 public:
  using Base::Base;

 protected:
  void dispatch(const Op& op) override {
    Base::dispatch(op);
    if (has_failures_ && (is_first_op_of_inference(op) || std::holds_alternative<L2Norm>(op)))
      FailingAllocator::installed().failures.arm_next();
  }

 private:
  bool is_first_op_of_inference(const Op& op) {
    return std::holds_alternative<RopeForward>(op) && environment("FAILS_IN_INFERENCE") &&
           !std::exchange(has_started_, true);
  }

  bool has_failures_ = environment("FAILED_ALLOCATIONS").has_value();
  bool has_started_ = false;
};

}  // namespace ringtune
