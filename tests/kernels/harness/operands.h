#pragma once

#include <optional>
#include <vector>

#include "tests/kernels/harness/values.h"

namespace ringtune {

inline constexpr DType kFloat32 = DType::kFloat32;

// A view of an array in the back end's memory. It converts to whichever pointer an op's field is.
class Array {
 public:
  Array() = default;  // a null pointer
  Array(std::span<std::byte> memory, DType dtype) : memory_(memory), dtype_(dtype) {}

  template <class T>
  operator T*() const {  // NOLINT(misc-explicit-constructor)
    return reinterpret_cast<T*>(memory_.data());
  }

  Bytes bytes() const;
  Values values() const { return decode(dtype_, bytes()); }

 private:
  std::span<std::byte> memory_;
  DType dtype_{};
};

// Owns the arrays of one test case. At its end the test fails if an input or a guard has changed.
class Operands {
 public:
  // Arrays start on 16 bytes, except for one, counted in order of creation, which starts an element later.
  explicit Operands(std::optional<size_t> misaligned = std::nullopt) : misaligned_(misaligned) {}
  ~Operands();
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  Array input(DType dtype, const Values& values);
  Array in_out(DType dtype, const Values& values);
  // Outputs start with all bits set, which is NaN in every dtype.
  Array output(DType dtype, int64_t count);

  // This overload is for elements of other types.
  template <class T>
  Array input(const std::vector<T>& elements) {
    return {place(std::as_bytes(std::span(elements)), alignof(T), false), {}};
  }
  Array in_out(const Bytes& content) { return {place(content, 1, true), {}}; }
  template <class T>
  Array output(int64_t count) {
    return {place(Bytes(count * sizeof(T), kPoison), alignof(T), true), {}};
  }

  size_t count() const { return allocations_.size(); }
  // The present contents of all the arrays, end to end.
  Bytes contents() const;

 private:
  static constexpr std::byte kPoison{0xFF};

  struct Allocation {
    std::byte* start;
    Bytes original;  // with the guards
    std::span<std::byte> array;
    bool writable;
  };

  std::span<std::byte> place(std::span<const std::byte> content, size_t alignment, bool writable);
  static void check_and_release(const Allocation& allocation);

  std::optional<size_t> misaligned_;
  std::vector<Allocation> allocations_;
};

}  // namespace ringtune
