#pragma once

#include <functional>

#include "core/layers/nf4_weight.h"
#include "core/tensor_files/tensor_file.h"

namespace ringtune {

// A matrix that bitsandbytes saved in 4 bits: several tensors, which may lie in different shards.
class QuantisedTensorInFiles {
 public:
  // The file that holds a tensor; null if none does.
  using Finder = std::function<const TensorFile*(const std::string&)>;

  static bool is_stored(const Finder& file_of, const std::string& name);
  // Rejects parts that are missing or do not fit `shape`.
  QuantisedTensorInFiles(Finder file_of, std::string name, const std::vector<int64_t>& shape);

  bool is_double_quantised() const { return double_quantised_; }
  QuantisedMatrix read(Device& device) const;

 private:
  struct Part {
    const char* suffix;
    at::ScalarType type;
    int64_t count;
    Tensor QuantisedMatrix::* destination;
  };
  void read_state(const std::vector<int64_t>& shape);
  std::vector<Part> parts() const;

  Finder file_of_;
  std::string name_;
  int64_t count_;
  bool double_quantised_ = false;
  float offset_ = 0;
};

}  // namespace ringtune
