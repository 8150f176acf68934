#include "core/weights/base_weights.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <set>

#include "core/layers/fp8_weight.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// A narrow head is widened this many elements at a time.
constexpr int64_t kHeadSliceElements = 2 * kMiB;

// A weight takes the compute dtype unless that would make it larger. Vectors always do.
DType held_dtype(const Weight& weight, const WeightSource& source, const WeightFormat& format) {
  const DType stored = source.form_of(weight).dtype;
  return weight.shape.size() > 1 && !weight.is_buffer && size_of(stored) < size_of(format.compute)
             ? stored
             : format.compute;
}

DType held_dtype(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const DType first = held_dtype(*linear.projections.front().matrix, source, format);
  const bool alike = std::ranges::all_of(linear.projections, [&](const Projection& projection) {
    return held_dtype(*projection.matrix, source, format) == first;
  });
  return alike && format.storage == WeightStorage::kCompact ? first : format.compute;
}

bool is_quantised_by_us(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  return format.nf4 && !linear.is_head && !source.is_quantised();
}

bool is_held_in_4_bits(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  if (!format.nf4 || format.storage != WeightStorage::kCompact) return false;
  return is_quantised_by_us(linear, source, format) ||
         std::ranges::all_of(linear.projections, [&](const Projection& projection) {
           return source.form_of(*projection.matrix).is_quantised;
         });
}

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

QuantisedMatrix in_4_bits(const Weight& matrix, const WeightSource& source, const WeightFormat& format,
                          Device& device) {
  if (source.is_quantised()) return source.read_quantised(matrix, device);
  const Tensor values = device.empty(matrix.shape, scalar_type_of(source.form_of(matrix).dtype));
  source.read_into(matrix, values, device);
  return Nf4Quantiser(device, format.double_quantised)(values);
}

// Reads its matrix from the model's files again for each product.
class FileBackedWeight final : public DenseWeight {
 public:
  explicit FileBackedWeight(std::function<Tensor()> read) : read_(std::move(read)) {}

  Tensor matrix() const override { return read_(); }

 private:
  std::function<Tensor()> read_;
};

std::unique_ptr<DenseWeight> dense(const Tensor& matrix, const Tensor& buffer) {
  if (matrix.scalar_type() == buffer.scalar_type()) return std::make_unique<PlainWeight>(matrix);
  return std::make_unique<HalfWeight>(matrix, buffer);
}

// How one frozen linear layer is stored: what it takes on the device, and how it gets there. `buffer` is the
// one that all weights expand into.
template <class Kind>
struct Storage {
  int64_t bytes;
  std::function<std::unique_ptr<Kind>(Device& device, const Tensor& buffer)> load;
};
using DenseStorage = Storage<DenseWeight>;

DenseStorage stored_in_4_bits(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  int64_t bytes = 0;
  for (const Projection& projection : linear.projections) {
    const Weight& matrix = *projection.matrix;
    const bool is_double =
        source.is_quantised() ? source.form_of(matrix).is_double_quantised : format.double_quantised;
    bytes += QuantisedMatrix::bytes(matrix.elements(), is_double) + int64_t{sizeof(Nf4Tables)};
  }
  return {bytes, [&linear, &source, format](Device& device, const Tensor& buffer) {
            std::vector<QuantisedMatrix> parts(linear.projections.size());
            std::ranges::transform(linear.projections, parts.begin(), [&](const Projection& projection) {
              return in_4_bits(*projection.matrix, source, format, device);
            });
            return std::make_unique<Nf4Weight>(device, std::move(parts), linear.inputs, buffer);
          }};
}

// Returns the part of `flat` that holds the projections' matrices, stacked.
Tensor read_stacked(const Linear& linear, const WeightSource& source, const WeightFormat& format,
                    const Tensor& flat, Device& device) {
  Tensor matrix = flat.narrow(0, 0, linear.outputs() * linear.inputs).view({-1, linear.inputs});
  for (int64_t row = 0; const Projection& projection : linear.projections) {
    read_frozen_matrix(linear, *projection.matrix, source, format, matrix.narrow(0, row, projection.outputs),
                       device);
    row += projection.outputs;
  }
  return matrix;
}

DenseStorage stored_dense(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const DType dtype = held_dtype(linear, source, format);
  const int64_t elements = linear.outputs() * linear.inputs;
  return {elements * size_of(dtype), [=, &linear, &source](Device& device, const Tensor& buffer) {
            return dense(
                read_stacked(linear, source, format, device.empty({elements}, scalar_type_of(dtype)), device),
                buffer);
          }};
}

DenseStorage stored_in_files(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  return {0, [&linear, &source, format](Device& device, const Tensor& buffer) {
            return std::make_unique<FileBackedWeight>([=, &linear, &source, &device] {
              return read_stacked(linear, source, format, buffer, device);
            });
          }};
}

DenseStorage stored_with_room(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const int64_t room = linear.lora.room();
  return {linear.outputs() * (linear.inputs + room) * size_of(format.compute),
          [=, &linear, &source](Device& device, const Tensor& buffer) {
            const Tensor wide = buffer.new_zeros({linear.outputs(), linear.inputs + room});
            wide.narrow(1, 0, linear.inputs).copy_(read_stacked(linear, source, format, buffer, device));
            return std::make_unique<PlainWeight>(wide, room);
          }};
}

DenseStorage dense_storage_of(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  if (format.storage == WeightStorage::kExpanded && format.joins_lora && linear.may_join_lora &&
      !linear.lora.empty())
    return stored_with_room(linear, source, format);
  if (format.storage == WeightStorage::kInFiles) return stored_in_files(linear, source, format);
  if (is_held_in_4_bits(linear, source, format)) return stored_in_4_bits(linear, source, format);
  return stored_dense(linear, source, format);
}

Storage<FrozenWeight> storage_of(const Linear& linear, const WeightSource& source,
                                 const WeightFormat& format) {
  const DenseStorage dense = dense_storage_of(linear, source, format);
  if (!format.fp8 || linear.is_head || !Fp8Weight::can_hold(linear.outputs(), linear.inputs))
    return {dense.bytes, dense.load};
  if (format.storage != WeightStorage::kExpanded) {
    return {dense.bytes, [dense](Device& device, const Tensor& buffer) {
              return std::make_unique<Fp8Weight>(dense.load(device, buffer));
            }};
  }
  return {Fp8Weight::kept_bytes(linear.outputs(), linear.inputs),
          [&linear, &source, format](Device& device, const Tensor& buffer) {
            return std::make_unique<Fp8Weight>(device, read_stacked(linear, source, format, buffer, device));
          }};
}

class Loader {
 public:
  Loader(const Layers& layers, const WeightSource& source, const WeightFormat& format, Device& device)
      : source_(source),
        format_(format),
        device_(device),
        buffer_(device.empty({buffer_elements(layers)}, scalar_type_of(format.compute))) {}

  void load_trained(Weight& weight) {
    if (loaded_.insert(weight.trained).second) source_.read_into(weight, weight.trained->master, device_);
    weight.value = weight.trained->value;
  }

  void load_frozen(Weight& weight) {
    Tensor& shared = frozen_[weight.stored_name];
    if (!shared.defined())
      shared = read_padded(weight, held_dtype(weight, source_, format_), source_, device_);
    weight.value = shared;
  }

  void connect(LmHead& head) const {
    const Tensor matrix = stacked(head.matrix->value, head.padded_rows());
    const int64_t rows = dtype_of(matrix) == format_.compute ? head.padded_rows() : head_slice_rows(head);
    for (const Tensor& slice : matrix.split(rows)) head.slices.push_back(dense(slice, buffer_));
  }

  void connect(Linear& linear) const {
    const Projection& first = linear.projections.front();
    linear.weight = linear.is_trained() ? dense(stacked(first.matrix->value, linear.outputs()), buffer_)
                                        : storage_of(linear, source_, format_).load(device_, buffer_);
    if (first.bias == nullptr) return;

    Tensors biases;
    for (const Projection& projection : linear.projections) biases.push_back(projection.bias->value);
    linear.bias = linear.is_trained() ? stacked(biases.front(), linear.outputs()) : at::cat(biases);
  }

 private:
  const WeightSource& source_;
  WeightFormat format_;
  Device& device_;
  Tensor buffer_;
  std::set<const Parameter*> loaded_;
  std::map<std::string, Tensor> frozen_;
};

}  // namespace

void read_frozen_matrix(const Linear& linear, const Weight& matrix, const WeightSource& source,
                        const WeightFormat& format, const Tensor& destination, Device& device) {
  if (is_quantised_by_us(linear, source, format)) {
    in_4_bits(matrix, source, format, device).dequantise(device, destination);
  } else {
    source.read_into(matrix, destination, device);
  }
}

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
  const Loader loader(layers, source, format, device);
  for (LmHead& head : layers.lm_heads) loader.connect(head);
  for (Linear& linear : layers.linears) loader.connect(linear);
}

void load_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format,
                       Device& device) {
  Loader loader(layers, source, format, device);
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
