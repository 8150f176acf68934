#include "core/layers/vocabulary.h"

#include "core/layers/column_sums.h"

namespace ringtune {
namespace {

// Calls product(slice of the head, the first of its tokens) for each slice.
template <class Product>
void for_each_slice(const LmHead& head, Device& device, const Product& product) {
  int64_t first = 0;
  for (const auto& slice : head.slices) {
    device.timed("head_products", [&] {
      const Tensor matrix = slice->matrix();
      product(matrix, first);
      first += matrix.size(0);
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

Tensor Embedding::operator()(const Pass& pass) const {
  if (!table->is_on_host) return (*this)(pass.compute, pass.tokens.ids);
  // Pinned memory in pieces of this size comes from a cache.
  constexpr int64_t kPieceBytes = 16'777'216;
  Device& device = pass.compute.device;
  const Tensor& host = table->value;
  const std::span ids(pass.tokens.host_ids);
  const Tensor rows = device.empty({std::ssize(ids), host.size(1)}, host.scalar_type());
  const int64_t row_bytes = host.size(1) * host.element_size();
  for (size_t next = 0; const Tensor& piece : rows.split(std::max<int64_t>(1, kPieceBytes / row_bytes))) {
    const Tensor staged = device.pinned(piece.sizes(), host.scalar_type());
    auto* place = static_cast<std::byte*>(staged.data_ptr());
    for (int64_t row = 0; row < piece.size(0); ++row)
      place = std::copy_n(static_cast<const std::byte*>(host.const_data_ptr()) + ids[next++] * row_bytes,
                          row_bytes, place);
    device.start_copy(piece, staged)->await_on_device();
  }
  Tensor output = rows.to(scalar_type_of(pass.compute.dtype));
  if (scale != 1) output.mul_(scale);
  return output;
}

Tensor LmHead::logits(const Compute& compute, const Tensor& hidden) const {
  const Tensor padded = compute.empty({hidden.size(0), padded_rows()});
  const Tensor biases = bias != nullptr ? stacked(bias->value.view(-1), padded_rows()) : Tensor();
  for_each_slice(*this, compute.device, [&](const Tensor& slice, int64_t first) {
    compute.device.multiply(padded.narrow(1, first, slice.size(0)), hidden, slice.t(),
                            {.bias = biases.defined() ? biases.narrow(0, first, slice.size(0)) : Tensor()});
  });
  return padded.narrow(1, 0, rows());
}

void LmHead::backward(const Compute& compute, const Tensor& hidden, const Tensor& grad_logits,
                      const Tensor& grad_hidden) const {
  Device& device = compute.device;
  const Tensor padded = grad_logits.as_strided({hidden.size(0), padded_rows()}, {padded_rows(), 1});
  for_each_slice(*this, device, [&](const Tensor& slice, int64_t first) {
    device.multiply(grad_hidden, padded.narrow(1, first, slice.size(0)), slice,
                    {.addend = first > 0 ? grad_hidden : Tensor()});
  });
  if (matrix->trained != nullptr) {
    device.timed("head_products", [&] {
      device.accumulate_product(stacked(matrix->gradient(), padded_rows()), padded, hidden, 1);
    });
  }
  if (bias != nullptr) add_bias_gradient(device, stacked(bias->gradient(), padded_rows()), padded);
}

}  // namespace ringtune
