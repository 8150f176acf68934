#pragma once

#include "core/support/units.h"
#include "core/tensor_files/tensor_file.h"
#include "kernels/device.h"

namespace ringtune {

// A tensor passes through host memory in pieces of this size.
inline constexpr int64_t kReadSliceBytes = 4 * kMiB;
inline constexpr int64_t kReadSliceElements = kReadSliceBytes / 4;  // of float32

// A float32, bfloat16 or float16 tensor in an open file.
class FloatTensorInFile {
 public:
  // Rejects another dtype or shape. `shape_source` says what calls for the shape.
  FloatTensorInFile(const TensorFile& file, const std::string& name, const std::vector<int64_t>& shape,
                    std::string_view shape_source);

  DType dtype() const { return dtype_; }
  // Converts to the dtype of `destination`, which is contiguous, and may take only the first rows.
  void read_into(const at::Tensor& destination, Device& device) const;
  // `other` has the same shape.
  bool equals(const FloatTensorInFile& other) const;
  // The mean of the first so many rows, in float32 on the host.
  at::Tensor mean_row(int64_t rows) const;
  // Counts the other rows of a matrix that are all but the same as this one.
  int64_t count_twins(int64_t row) const;

 private:
  at::Tensor slice(int64_t first, int64_t most = kReadSliceElements) const;

  const TensorFile& file_;
  const StoredTensor& stored_;
  DType dtype_;
};

// A tensor that is copied as it is from one file to another, where it has this name.
struct CarriedTensor {
  std::string name;
  const TensorFile* file;
  const StoredTensor* stored;

  std::vector<std::byte> bytes() const {
    std::vector<std::byte> all(stored->bytes);
    file->read(*stored, all, 0);
    return all;
  }
};

// Tells checkpoints apart, however they are sharded, by their tensors' names and four stretches of each.
// Stored checkpoints hold it, so it must not change.
std::string fingerprint_of(std::span<const std::unique_ptr<TensorFile>> files);

const char* stored_name_of(DType dtype);

}  // namespace ringtune
