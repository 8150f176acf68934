#include "core/weights/base_weights.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <set>

#include "core/support/log.h"
#include "core/weights/streamed_weights.h"

namespace ringtune {
namespace {

// A narrow head is widened this many elements at a time.
constexpr int64_t kHeadSliceElements = 2 * kMiB;

int64_t head_slice_rows(const LmHead& head) {
  // A multiple of the libraries' tiles, or each slice would end in a thin and slow product.
  const int64_t most = kHeadSliceElements / head.matrix->shape[1];
  const int64_t tile = most >= 512 ? 512 : 64;
  return std::clamp<int64_t>(most < tile ? most : most / tile * tile, 1, head.padded_rows());
}

// The size of the shared buffer that frozen weights are expanded into.
int64_t buffer_elements(const Layers& layers) {
  int64_t elements = 0;
  for (const Linear& linear : layers.linears) {
    if (!linear.is_trained()) elements = std::max(elements, linear.outputs() * linear.inputs);
  }
  for (const LmHead& head : layers.lm_heads) {
    if (head.matrix->trained == nullptr)
      elements = std::max(elements, head_slice_rows(head) * head.matrix->shape[1]);
  }
  return elements;
}

std::set<const Weight*> matrices_of_linears(const Layers& layers) {
  std::set<const Weight*> matrices;
  for (const Linear& linear : layers.linears) {
    for (const Projection& projection : linear.projections) matrices.insert(projection.matrix);
  }
  return matrices;
}

// Any frozen tensor may be a head's, which wants zeros after its rows.
int64_t padded_elements(const Weight& weight) {
  return weight.elements() / weight.shape[0] * aligned_for_products(weight.shape[0]);
}

Tensor read_padded(const Weight& weight, DType dtype, const WeightSource& source, Device& device) {
  const Tensor flat = device.empty({padded_elements(weight)}, scalar_type_of(dtype));
  flat.slice(0, weight.elements()).zero_();
  Tensor tensor = flat.narrow(0, 0, weight.elements()).view(weight.shape);
  source.read_into(weight, tensor, device);
  return tensor;
}

class Loader {
 public:
  Loader(const Layers& layers, const WeightSource& source, const WeightFormat& format, Device& device,
         const StreamedWeights* streamed)
      : source_(source),
        format_(format),
        device_(device),
        streamed_(streamed),
        buffer_(device.empty({buffer_elements(layers)}, scalar_type_of(format.compute))) {}

  void load_trained(Weight& weight) {
    if (loaded_.insert(weight.trained).second) source_.read_into(weight, weight.trained->master, device_);
    weight.value = weight.trained->value;
  }

  void load_frozen(Weight& weight) {
    weight.value = streamed_ != nullptr ? streamed_->table_of(weight) : Tensor();
    weight.is_on_host = weight.value.defined();
    if (!weight.is_on_host) {
      Tensor& shared = frozen_[weight.stored_name];
      if (!shared.defined())
        shared = read_padded(weight, held_dtype(weight, source_, format_), source_, device_);
      weight.value = shared;
    }
    for (int64_t index = 0; const int64_t row : weight.trained_row_ids)
      weight.trained_rows->master.select(0, index++).copy_(weight.value.select(0, row));
  }

  void connect(LmHead& head) const {
    const Tensor matrix = stacked(head.matrix->value, head.padded_rows());
    const int64_t rows = dtype_of(matrix) == format_.compute ? head.padded_rows() : head_slice_rows(head);
    for (const Tensor& slice : matrix.split(rows)) head.slices.push_back(dense(slice, buffer_));
  }

  void connect(Linear& linear) const {
    const Projection& first = linear.projections.front();
    linear.weight = linear.is_trained() ? dense(stacked(first.matrix->value, linear.outputs()), buffer_)
                                        : frozen_weight_of(linear);
    if (first.bias == nullptr) return;

    Tensors biases;
    for (const Projection& projection : linear.projections) biases.push_back(projection.bias->value);
    linear.bias = linear.is_trained() ? stacked(biases.front(), linear.outputs()) : at::cat(biases);
  }

 private:
  std::unique_ptr<FrozenWeight> frozen_weight_of(const Linear& linear) const {
    std::unique_ptr<DenseWeight> streamed =
        streamed_ != nullptr ? streamed_->weight_of(linear, device_, buffer_) : nullptr;
    if (streamed) return in_products_format(std::move(streamed), linear, format_);
    return storage_of(linear, source_, format_).load(device_, buffer_);
  }

  const WeightSource& source_;
  WeightFormat format_;
  Device& device_;
  const StreamedWeights* streamed_;  // may be null
  Tensor buffer_;
  std::set<const Parameter*> loaded_;
  std::map<std::string, Tensor> frozen_;
};

}  // namespace

int64_t base_weight_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format) {
  // To quantise a matrix for an FP8 product takes a transposed copy and its codes.
  const bool quantises_again = format.fp8 && format.storage != WeightStorage::kExpanded;
  int64_t bytes =
      buffer_elements(layers) * (quantises_again ? 2 * size_of(format.compute) + 1 : size_of(format.compute));
  const std::set<const Weight*> matrices = matrices_of_linears(layers);
  std::set<std::string> counted;
  for (const Weight& weight : layers.weights) {
    if (weight.trained != nullptr || matrices.contains(&weight) || !counted.insert(weight.stored_name).second)
      continue;
    bytes += padded_elements(weight) * size_of(held_dtype(weight, source, format));
  }

  for (const Linear& linear : layers.linears) {
    if (linear.is_trained()) continue;
    bytes += storage_of(linear, source, format).bytes;
    // The projections' biases are copied into one.
    if (linear.projections.front().bias != nullptr) bytes += linear.outputs() * size_of(format.compute);
  }
  return bytes;
}

int64_t loading_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format) {
  const std::set<const Weight*> matrices = matrices_of_linears(layers);
  int64_t largest = format.fp8 ? buffer_elements(layers) * size_of(format.compute) : 0;
  for (const Weight& weight : layers.weights) {
    const bool is_quantised = matrices.contains(&weight) && (format.nf4 || source.is_quantised());
    // A byte for each element covers its code and its exact scale.
    if (is_quantised)
      largest = std::max(largest, weight.elements() * (size_of(source.form_of(weight).dtype) + 1));
  }
  return largest + kReadSliceBytes;
}

void compact_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format,
                          Device& device) {
  for (Linear& linear : layers.linears) linear.weight.reset();
  for (LmHead& head : layers.lm_heads) head.slices.clear();  // they may hold the old buffer
  const Loader loader(layers, source, format, device, /*streamed=*/nullptr);
  for (LmHead& head : layers.lm_heads) loader.connect(head);
  for (Linear& linear : layers.linears) loader.connect(linear);
}

void load_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format, Device& device,
                       const StreamedWeights* streamed) {
  Loader loader(layers, source, format, device, streamed);
  const std::set<const Weight*> matrices = matrices_of_linears(layers);
  log::Progress progress("Loading", std::ssize(layers.weights), "tensor");
  int64_t done = 0;
  for (Weight& weight : layers.weights) {
    if (weight.trained == nullptr && matrices.contains(&weight)) continue;
    progress.update(done++);
    if (weight.trained != nullptr) {
      loader.load_trained(weight);
    } else {
      loader.load_frozen(weight);
    }
  }
  for (LmHead& head : layers.lm_heads) loader.connect(head);
  for (Linear& linear : layers.linears) {
    progress.update(done);
    loader.connect(linear);
    if (!linear.is_trained()) done += std::ssize(linear.projections);
  }
}

}  // namespace ringtune
