#include "core/weights/linear_storage.h"

#include <algorithm>

#include "core/layers/fp8_weight.h"

namespace ringtune {
namespace {

DType dtype_of_matrix(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const DType first = held_dtype(*linear.projections.front().matrix, source, format);
  const bool alike = std::ranges::all_of(linear.projections, [&](const Projection& projection) {
    return held_dtype(*projection.matrix, source, format) == first;
  });
  return alike && format.storage == WeightStorage::kCompact ? first : format.compute;
}

// bitsandbytes' checkpoints leave experts out, or have each by itself.
bool is_quantised_by_us(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  return format.nf4 && !linear.is_head && !linear.keeps_precision &&
         (!source.is_quantised() || linear.experts > 0);
}

bool is_double_quantised(const Weight& matrix, const WeightSource& source, const WeightFormat& format) {
  const WeightSource::Form form = source.form_of(matrix);
  return form.is_quantised ? form.is_double_quantised : format.double_quantised;
}

bool is_held_in_4_bits(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  if (!format.nf4 || format.storage != WeightStorage::kCompact) return false;
  return is_quantised_by_us(linear, source, format) ||
         std::ranges::all_of(linear.projections, [&](const Projection& projection) {
           return source.form_of(*projection.matrix).is_quantised;
         });
}

QuantisedMatrix in_4_bits(const Weight& matrix, const WeightSource& source, const WeightFormat& format,
                          Device& device) {
  if (source.form_of(matrix).is_quantised) return source.read_quantised(matrix, device);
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

using DenseStorage = Storage<DenseWeight>;

DenseStorage stored_in_4_bits(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  int64_t bytes = 0;
  for (const Projection& projection : linear.projections) {
    const Weight& matrix = *projection.matrix;
    bytes += QuantisedMatrix::bytes(matrix.elements(), is_double_quantised(matrix, source, format)) +
             int64_t{sizeof(Nf4Tables)};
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
  const DType dtype = dtype_of_matrix(linear, source, format);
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

bool is_in_fp8(const Linear& linear, const WeightFormat& format) {
  return format.fp8 && !linear.is_head && !linear.keeps_precision && linear.experts == 0 &&
         Fp8Weight::can_hold(linear.outputs(), linear.inputs);
}

// Cuts arrays from a run of bytes, each on a boundary that suits any kernel. Without bytes, it only counts.
class Carver {
 public:
  explicit Carver(Tensor bytes = {}) : bytes_(std::move(bytes)) {}

  Tensor take(int64_t count, at::ScalarType type) {
    constexpr int64_t kAlignment = 256;
    const auto size = static_cast<int64_t>(count * c10::elementSize(type));
    const int64_t start = std::exchange(used_, used_ + divide_up(size, kAlignment) * kAlignment);
    return bytes_.defined() ? bytes_.narrow(0, start, size).view(type) : Tensor();
  }
  int64_t used() const { return used_; }

 private:
  Tensor bytes_;
  int64_t used_ = 0;
};

struct PackedMatrix {
  QuantisedMatrix arrays;
  Tensor offset;
};

std::vector<PackedMatrix> carve_4_bits(const Linear& linear, const WeightSource& source,
                                       const WeightFormat& format, Carver& carver) {
  std::vector<PackedMatrix> parts;
  for (const Projection& projection : linear.projections) {
    PackedMatrix& part = parts.emplace_back();
    QuantisedMatrix& arrays = part.arrays;
    const int64_t blocks = divide_up(arrays.count = projection.matrix->elements(), kNf4BlockSize);
    const bool is_double = is_double_quantised(*projection.matrix, source, format);
    arrays.codes = carver.take(divide_up(arrays.count, 2), at::kByte);
    arrays.levels = carver.take(kNf4Levels, at::kFloat);
    arrays.scales = carver.take(is_double ? divide_up(blocks, kNf4GroupSize) : blocks, at::kFloat);
    if (is_double) arrays.scale_codes = carver.take(blocks, at::kByte);
    if (is_double) arrays.scale_levels = carver.take(kScaleLevels, at::kFloat);
    part.offset = carver.take(1, at::kFloat);
  }
  return parts;
}

PackedStorage packed_in_4_bits(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const auto parts_at = [&linear, &source, format](const Tensor& bytes) {
    Carver carver(bytes);
    return carve_4_bits(linear, source, format, carver);
  };
  const auto pack = [=, &linear, &source](Device& device, const Tensor& host) {
    for (size_t index = 0; const auto& [arrays, offset] : parts_at(host)) {
      const QuantisedMatrix matrix = in_4_bits(*linear.projections[index++].matrix, source, format, device);
      for (const auto array : {&QuantisedMatrix::codes, &QuantisedMatrix::levels, &QuantisedMatrix::scales,
                               &QuantisedMatrix::scale_codes, &QuantisedMatrix::scale_levels}) {
        if ((arrays.*array).defined())
          device.start_copy(arrays.*array, (matrix.*array).view(-1))->await_on_host();
      }
      offset.fill_(matrix.offset);
    }
  };
  const auto view = [=, &linear](Device& device, const Tensor& host, const Tensor& place,
                                 const Tensor& buffer) {
    const std::vector<PackedMatrix> on_host = parts_at(host);
    std::vector<QuantisedMatrix> parts;
    for (const PackedMatrix& part : parts_at(place)) {
      const auto offset = on_host[parts.size()].offset.item<float>();
      parts.emplace_back(part.arrays).offset = offset;
    }
    return std::make_unique<Nf4Weight>(device, std::move(parts), linear.inputs, buffer);
  };
  Carver counter;
  carve_4_bits(linear, source, format, counter);
  return {counter.used(), pack, view};
}

PackedStorage packed_dense(const Linear& linear, const WeightSource& source, const WeightFormat& format) {
  const at::ScalarType type = scalar_type_of(dtype_of_matrix(linear, source, format));
  const int64_t elements = linear.outputs() * linear.inputs;
  const auto matrix_at = [=, &linear](const Tensor& bytes) {
    return Carver(bytes).take(elements, type).view({-1, linear.inputs});
  };
  const auto pack = [=, &linear, &source](Device& device, const Tensor& host) {
    device
        .start_copy(matrix_at(host),
                    read_stacked(linear, source, format, device.empty({elements}, type), device))
        ->await_on_host();
  };
  const auto view = [=](Device& /*device*/, const Tensor& /*host*/, const Tensor& place,
                        const Tensor& buffer) { return dense(matrix_at(place), buffer); };
  Carver counter;
  counter.take(elements, type);
  return {counter.used(), pack, view};
}

}  // namespace

DType held_dtype(const Weight& weight, const WeightSource& source, const WeightFormat& format) {
  const DType stored = source.form_of(weight).dtype;
  return weight.shape.size() > 1 && !weight.is_buffer && size_of(stored) < size_of(format.compute)
             ? stored
             : format.compute;
}

std::unique_ptr<DenseWeight> dense(const Tensor& matrix, const Tensor& buffer) {
  if (matrix.scalar_type() == buffer.scalar_type()) return std::make_unique<PlainWeight>(matrix);
  return std::make_unique<HalfWeight>(matrix, buffer);
}

void read_frozen_matrix(const Linear& linear, const Weight& matrix, const WeightSource& source,
                        const WeightFormat& format, const Tensor& destination, Device& device) {
  if (is_quantised_by_us(linear, source, format)) {
    in_4_bits(matrix, source, format, device).dequantise(device, destination);
  } else {
    source.read_into(matrix, destination, device);
  }
}

std::unique_ptr<FrozenWeight> in_products_format(std::unique_ptr<DenseWeight> weight, const Linear& linear,
                                                 const WeightFormat& format) {
  if (!is_in_fp8(linear, format)) return weight;
  return std::make_unique<Fp8Weight>(std::move(weight));
}

Storage<FrozenWeight> storage_of(const Linear& linear, const WeightSource& source,
                                 const WeightFormat& format) {
  if (is_in_fp8(linear, format) && format.storage == WeightStorage::kExpanded) {
    return {Fp8Weight::kept_bytes(linear.outputs(), linear.inputs),
            [&linear, &source, format](Device& device, const Tensor& buffer) {
              return std::make_unique<Fp8Weight>(device,
                                                 read_stacked(linear, source, format, buffer, device));
            }};
  }
  const DenseStorage stored = dense_storage_of(linear, source, format);
  return {stored.bytes, [=, &linear](Device& device, const Tensor& buffer) {
            return in_products_format(stored.load(device, buffer), linear, format);
          }};
}

PackedStorage packed_storage_of(const Linear& linear, const WeightSource& source,
                                const WeightFormat& format) {
  return is_held_in_4_bits(linear, source, format) ? packed_in_4_bits(linear, source, format)
                                                   : packed_dense(linear, source, format);
}

}  // namespace ringtune
