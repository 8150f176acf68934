#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kernels/ops/ops.h"
#include "kernels/profile.h"

namespace ringtune {

at::ScalarType scalar_type_of(DType dtype);
DType dtype_of(const at::Tensor& tensor);

// A copy that runs beside the computation. Its destination holds nothing until it has been awaited.
class Transfer {
 public:
  virtual ~Transfer() = default;
  // Work queued from now on sees the copy. The host does not wait.
  virtual void await_on_device() = 0;
  virtual void await_on_host() = 0;
};

// A product is scale * left * right + addend + bias, of those that are defined.
struct ProductTerms {
  at::Tensor addend;  // a matrix, which may be the result itself
  at::Tensor bias;    // a row
  float scale = 1;
};

// On a GPU, accumulate_grouped holds so many tiles' sums at once, or one tile's.
inline constexpr int64_t kGroupedSumElements = 0x80'0000;

// The result of Fp8Quantize.
struct Fp8Matrix {
  at::Tensor codes;
  at::Tensor scales;  // [rows, 1]
};

// Where one rank computes: a GPU or the CPU.
class Device {
 public:
  struct Traits {
    std::string name;
    at::Device place;
    bool is_gpu;
    bool has_bfloat16;
    bool has_flash_attention;
    bool has_fp8;
    bool fp8_adds_in_place;  // at no cost; elsewhere that takes two more passes over the result
  };

  explicit Device(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const Traits& traits() const { return traits_; }

  // Work is queued in order, and may finish after these return.
  void run(const Op& op);
  // The result may be some columns of a wider matrix.
  virtual void multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                        const ProductTerms& terms) = 0;
  // result = left * transpose(right), plus the addend and the bias. The sums are float32.
  virtual void multiply_fp8(const at::Tensor& result, const Fp8Matrix& left, const Fp8Matrix& right,
                            const ProductTerms& terms) = 0;
  // sum += scale * transpose(left) * right. The sum is float32 whatever the operands are.
  virtual void accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right,
                                  float scale) = 0;
  // Grouped products. The matrices are contiguous, and their rows lie in tiles of one size. `groups` (int64,
  // ascending, on the device) names each tile's group, and the host does not wait to learn them.
  // result = scale * left * right[group], or with `adds` +=. `right` may be transposed.
  virtual void multiply_grouped(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                                const at::Tensor& groups, float scale, bool adds) = 0;
  // sums[group] += scale * transpose(left) * right, in float32.
  virtual void accumulate_grouped(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right,
                                  const at::Tensor& groups, float scale) = 0;
  virtual cuda::Stream stream() const { return nullptr; }
  virtual void synchronize() {}
  // Calls back, perhaps on another thread, once the work queued so far is done. The callback must not use the
  // device.
  virtual void when_done(const std::function<void()>& callback) { callback(); }

  at::Tensor empty(at::IntArrayRef sizes, at::ScalarType type) const;
  // Host memory that transfers can use without blocking.
  virtual at::Tensor pinned(at::IntArrayRef sizes, at::ScalarType type) const = 0;
  // Lets transfers use memory that the caller has, for as long as the result lasts. Null if the system
  // refuses; transfers from it then block.
  virtual std::shared_ptr<void> pin(std::span<std::byte> memory) const {
    return {memory.data(), [](void* /*start*/) {}};
  }
  // Starts after the work queued so far. The source must not change until the transfer is done.
  virtual std::unique_ptr<Transfer> start_copy(const at::Tensor& destination, const at::Tensor& source) = 0;
  at::Tensor upload(const at::Tensor& host);
  template <class T>
  at::Tensor upload(std::span<const T> values) {
    const at::Tensor host = pinned({std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
    std::copy(values.begin(), values.end(), host.data_ptr<T>());
    return upload(host);
  }
  // Copies a tensor to the host, which waits for the device.
  at::Tensor download(const at::Tensor& tensor);

  // What this rank's tensors may still take.
  virtual int64_t free_bytes() = 0;
  // What tensors hold now, the libraries' workspaces included, and the most that they have held at once.
  virtual int64_t used_bytes() const = 0;
  virtual int64_t peak_bytes() const = 0;
  // How often memory has come from a GPU's driver, which is slow, and not from a cache.
  virtual int64_t driver_allocations() const { return 0; }
  // Past the limit, allocations throw an error that is_out_of_memory recognises.
  virtual void limit_memory(int64_t bytes) = 0;

  // Names the work that this thread queues while it lasts, for a profiler such as Nsight Systems.
  class Range {
   public:
    Range(Device& device, const char* name) : device_(device) { device.push_range(name); }
    ~Range() { device_.pop_range(); }
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;

   private:
    Device& device_;
  };

  // From now on every op is waited for and timed.
  void start_profile() { profile_.emplace(); }
  const std::optional<Profile>& profile() const { return profile_; }
  template <class Work>
  void timed(const char* name, const Work& work) {
    const Range range(*this, name);
    if (profile_) synchronize();
    const auto start = std::chrono::steady_clock::now();
    work();
    record_time(name, start);
  }

 protected:
  // For a library that can add only to its result: puts the terms there, and returns whether there are any.
  static bool start_from_terms(const at::Tensor& result, const ProductTerms& terms);

  virtual void dispatch(const Op& op) = 0;
  virtual void push_range(const char* /*name*/) {}
  virtual void pop_range() {}

 private:
  void record_time(const char* name, std::chrono::steady_clock::time_point start);

  Traits traits_;
  std::optional<Profile> profile_;
};

}  // namespace ringtune
