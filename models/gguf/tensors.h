#pragma once

#include "models/gguf/architecture.h"

namespace ringtune {

// How one of llama.cpp's tensors follows from one of the model's.
struct ConvertedTensor {
  std::string name;
  const Weight* source = nullptr;
  std::vector<int64_t> shape;
  // Where each of its rows, and each of its columns, is in the source. Empty for all of them, in their order.
  // Of experts' matrices, these are the rows of each.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  float offset = 0;
  bool is_decay = false;       // the source is the logarithm of its negation
  bool needs_float32 = false;  // in llama.cpp's kernels, or to route as in training

  // These take float32. The first two also serve LoRA's B and A.
  Tensor with_rows(const Tensor& matrix) const;
  Tensor with_columns(const Tensor& matrix) const;
  Tensor from(const Tensor& value) const;
};

// Tensors with the same source are adjacent. Without `has_own_head`, the embedding is the head too.
std::vector<ConvertedTensor> gguf_tensors(const GgufArchitecture& architecture, bool has_own_head);

}  // namespace ringtune
