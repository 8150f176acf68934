#include "core/layers/vocabulary.h"

#include <ATen/ops/scalar_tensor.h>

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

Tensor trained_ids_of(const Weight& table, Device& device) {
  return device.upload<int64_t>(table.trained_row_ids);
}

// From the rows that were looked up to the layer's output.
Tensor finish(const Embedding& layer, const Compute& compute, const Tensor& rows, const Tensor& ids) {
  const Weight& table = *layer.table;
  const at::ScalarType type = scalar_type_of(compute.dtype);
  const double scale = layer.rounds_scale ? at::scalar_tensor(layer.scale, type).item<double>() : layer.scale;
  const Tensor output = rows.to(type);
  Tensor matches;  // [tokens, trained rows]
  if (table.trained_rows != nullptr) {
    const Tensor is_match = ids.unsqueeze(1).eq(trained_ids_of(table, compute.device));
    matches = is_match.to(type);
    output.masked_fill_(is_match.any(1, /*keepdim=*/true), 0).addmm_(matches, table.trained_rows->value);
  }
  if (scale != 1) output.mul_(scale);

  const bool has_parameters = table.trained != nullptr || matches.defined();
  return with_backward({}, {output}, has_parameters, [=, &layer, &table, &compute](const Tensors& gradients) {
    Tensor gradient = gradients[0];
    if (layer.padding_id) gradient = gradient.masked_fill(ids.eq(*layer.padding_id).unsqueeze(1), 0);
    if (matches.defined()) {
      compute.device.accumulate_product(table.trained_rows->gradient, matches, gradient,
                                        static_cast<float>(scale));
    } else {
      table.gradient().index_add_(0, ids, gradient.to(at::kFloat), scale);
    }
    return Tensors{};
  })[0];
}

Lora::Reduced reduce(const Lora& lora, const Compute& compute, const Tensor& hidden) {
  const PackedSequences without_dropout;
  return lora.reduce({compute, without_dropout}, hidden, {});
}

}  // namespace

Tensor Embedding::operator()(const Compute& compute, const Tensor& ids) const {
  return finish(*this, compute, table->value.index_select(0, ids), ids);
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
  return finish(*this, pass.compute, rows, pass.tokens.ids);
}

Tensor LmHead::logits(const Compute& compute, const Tensor& hidden) const {
  const Tensor padded = compute.empty({hidden.size(0), padded_rows()});
  const Tensor biases = bias != nullptr ? stacked(bias->value.view(-1), padded_rows()) : Tensor();
  for_each_slice(*this, compute.device, [&](const Tensor& slice, int64_t first) {
    compute.device.multiply(padded.narrow(1, first, slice.size(0)), hidden, slice.t(),
                            {.bias = biases.defined() ? biases.narrow(0, first, slice.size(0)) : Tensor()});
  });
  if (!lora.empty()) lora.expand(compute.device, reduce(lora, compute, hidden), padded, padded);
  if (matrix->trained_rows != nullptr) {
    const Tensor ids = trained_ids_of(*matrix, compute.device);
    const Tensor own = hidden.mm(matrix->trained_rows->value.t());
    padded.index_copy_(1, ids, biases.defined() ? own.add(biases.index_select(0, ids)) : own);
  }
  if (soft_cap > 0) padded.div_(soft_cap).tanh_().mul_(soft_cap);
  return padded.narrow(1, 0, rows());
}

void LmHead::backward(const Compute& compute, const Tensor& hidden, const Tensor& grad_logits,
                      const Tensor& grad_hidden) const {
  Device& device = compute.device;
  const Tensor padded = grad_logits.as_strided({hidden.size(0), padded_rows()}, {padded_rows(), 1});
  if (bias != nullptr) add_bias_gradient(device, stacked(bias->gradient(), padded_rows()), padded);
  Tensor of_trained_rows;
  if (matrix->trained_rows != nullptr) {
    const Tensor ids = trained_ids_of(*matrix, device);
    of_trained_rows = padded.index_select(1, ids);
    padded.index_fill_(1, ids, 0);
  }
  for_each_slice(*this, device, [&](const Tensor& slice, int64_t first) {
    device.multiply(grad_hidden, padded.narrow(1, first, slice.size(0)), slice,
                    {.addend = first > 0 ? grad_hidden : Tensor()});
  });
  if (matrix->trained != nullptr) {
    device.timed("head_products", [&] {
      device.accumulate_product(stacked(matrix->gradient(), padded_rows()), padded, hidden, 1);
    });
  }
  if (of_trained_rows.defined()) {
    grad_hidden.addmm_(of_trained_rows, matrix->trained_rows->value);
    device.accumulate_product(matrix->trained_rows->gradient, of_trained_rows, hidden, 1);
  }
  if (!lora.empty()) {
    const PackedSequences without_dropout;
    lora.backward({compute, without_dropout}, hidden, reduce(lora, compute, hidden), padded, grad_hidden,
                  /*adds=*/true);
  }
}

}  // namespace ringtune
