#include "core/layers/vocabulary.h"

#include "core/layers/column_sums.h"

namespace ringtune {
namespace {

// Calls product(slice of the head, its columns of the logits, whether it is the first) for each slice.
template <class Product>
void for_each_slice(const LmHead& head, Device& device, const Tensor& logits, const Product& product) {
  int64_t column = 0;
  for (const auto& slice : head.slices) {
    device.timed("head_products", [&] {
      const Tensor matrix = slice->matrix();
      product(matrix, logits.narrow(1, column, matrix.size(0)), column == 0);
      column += matrix.size(0);
    });
  }
}

}  // namespace

Tensor Embedding::operator()(const Compute& compute, const Tensor& ids) const {
  const Tensor output = table->value.index_select(0, ids).to(scalar_type_of(compute.dtype));
  if (scale != 1) output.mul_(scale);
  return with_backward({}, {output}, table->trained != nullptr, [=, this](const Tensors& gradients) {
    Tensor gradient = gradients[0].to(at::kFloat);
    if (padding_id) gradient = gradient.masked_fill(ids.eq(*padding_id).unsqueeze(1), 0);
    table->gradient().index_add_(0, ids, gradient, scale);
    return Tensors{};
  })[0];
}

Tensor LmHead::logits(const Compute& compute, const Tensor& hidden) const {
  Tensor logits = compute.empty({hidden.size(0), rows()});
  if (bias != nullptr) logits.copy_(bias->value);
  for_each_slice(*this, compute.device, logits,
                 [&](const Tensor& slice, const Tensor& columns, bool /*first*/) {
                   compute.device.multiply(columns, hidden, slice.t(), /*adds=*/bias != nullptr, 1);
                 });
  return logits;
}

void LmHead::backward(const Compute& compute, const Tensor& hidden, const Tensor& grad_logits,
                      const Tensor& grad_hidden) const {
  for_each_slice(*this, compute.device, grad_logits,
                 [&](const Tensor& slice, const Tensor& columns, bool first) {
                   compute.device.multiply(grad_hidden, columns, slice, /*adds=*/!first, 1);
                 });
  if (matrix->trained != nullptr) {
    compute.device.timed("head_products", [&] {
      compute.device.accumulate_product(matrix->gradient(), grad_logits, hidden, 1);
    });
  }
  if (bias != nullptr) add_bias_gradient(compute.device, bias->gradient(), grad_logits);
}

}  // namespace ringtune
