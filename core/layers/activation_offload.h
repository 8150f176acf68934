#pragma once

#include <memory>
#include <vector>

#include "core/layers/pass.h"

namespace ringtune {

// Keeps recomputed blocks' inputs in pinned host memory. Each copy runs beside a neighbouring block.
class ActivationOffload {
 public:
  ActivationOffload(Device& device, int64_t bytes)
      : device_(device), arena_(device.pinned({bytes}, at::kByte)) {}

  // Starts copying an input to the host, and returns a function that fetches it. Inputs are fetched once
  // each, in reverse order.
  std::function<Tensor()> put(const Tensor& input);
  // Call this before each forward pass.
  void clear();

 private:
  struct Entry {
    Tensor host;
    Tensor returning;
    std::unique_ptr<Transfer> transfer;
  };
  static void finish(Entry& entry);
  void start_return(Entry& entry);
  Tensor take(size_t index);

  Device& device_;
  Tensor arena_;
  int64_t used_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace ringtune
