#pragma once

#include "kernels/device.h"

namespace ringtune {

class CpuDevice : public Device {
 public:
  // The node's free memory is divided among its `local_ranks`.
  explicit CpuDevice(int local_ranks);

  void multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                const ProductTerms& terms) override;
  void multiply_fp8(const at::Tensor& result, const Fp8Matrix& left, const Fp8Matrix& right,
                    const ProductTerms& terms) override;
  void accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                          float scale) override;
  void multiply_grouped(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& groups, float scale, bool adds) override;
  void accumulate_grouped(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right,
                          const at::Tensor& groups, float scale) override;
  at::Tensor pinned(at::IntArrayRef sizes, at::ScalarType type) const override { return empty(sizes, type); }
  std::unique_ptr<Transfer> start_copy(const at::Tensor& destination, const at::Tensor& source) override;
  int64_t free_bytes() override;
  int64_t used_bytes() const override;
  int64_t peak_bytes() const override;
  void limit_memory(int64_t bytes) override;

 protected:
  CpuDevice(Traits traits, int local_ranks);
  void dispatch(const Op& op) override;

 private:
  int local_ranks_;
};

// Sets the threads of LibTorch's kernels and of ours.
void set_cpu_threads(int threads);

}  // namespace ringtune
