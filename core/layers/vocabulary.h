#pragma once

#include <memory>
#include <optional>

#include "core/layers/frozen_weight.h"
#include "core/layers/lora.h"
#include "core/layers/weight.h"

// The layers with a row for each token.
namespace ringtune {

struct Embedding {
  const Weight* table;  // when frozen, never wider than in its file
  double scale = 1;
  std::optional<int64_t> padding_id;  // looking it up does not train it, as in nn.Embedding
  bool rounds_scale = false;          // to the compute dtype, as Gemma does

  int64_t rows() const { return table->shape[0]; }
  Tensor operator()(const Compute& compute, const Tensor& ids) const;
  // For the pass's own tokens, whose table may be on the host.
  Tensor operator()(const Pass& pass) const;
};

// The language model's head, which turns hidden states into a score for each token. Its matrix and bias are
// followed by zeros up to padded_rows, so that its products are aligned for any vocabulary.
struct LmHead {
  Weight* matrix;
  Weight* bias;  // may be null
  // The matrix's rows in order. A head that is narrower than the compute dtype is widened slice by slice.
  std::vector<std::unique_ptr<DenseWeight>> slices;
  float soft_cap = 0;  // above 0, a logit z becomes soft_cap * tanh(z / soft_cap)
  Lora lora;           // it has no dropout

  int64_t rows() const { return matrix->shape[0]; }
  int64_t padded_rows() const { return aligned_for_products(rows()); }
  bool is_trained() const {
    return matrix->trained != nullptr || matrix->trained_rows != nullptr || !lora.empty() ||
           (bias != nullptr && bias->trained != nullptr);
  }
  // Computes the logits without recording anything for autograd. Their rows lie padded_rows apart.
  Tensor logits(const Compute& compute, const Tensor& hidden) const;
  // Adds to the head's own gradients, and writes that of `hidden`. `grad_logits` is the gradient of the
  // logits before their cap. It has their layout, with zeros in the padding, and may be overwritten.
  void backward(const Compute& compute, const Tensor& hidden, const Tensor& grad_logits,
                const Tensor& grad_hidden) const;
};

}  // namespace ringtune
