#include "core/weights/stored_tensor.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "core/support/digest.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

DType stored_dtype(const TensorFile& file, const std::string& name) {
  const std::string& stored = file.tensors().at(name).dtype;
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16, DType::kFloat16}) {
    if (stored == stored_name_of(dtype)) return dtype;
  }
  reject(
      "{}: {} is stored as {}, and only F32, BF16, F16 and bitsandbytes' 4 bits are read. Use an unquantised "
      "copy.",
      file.path().string(), name, stored);
}

}  // namespace

const char* stored_name_of(DType dtype) {
  if (dtype == DType::kFloat32) return "F32";
  return dtype == DType::kBfloat16 ? "BF16" : "F16";
}

FloatTensorInFile::FloatTensorInFile(const TensorFile& file, const std::string& name,
                                     const std::vector<int64_t>& shape, std::string_view shape_source)
    : file_(file), stored_(file.tensors().at(name)), dtype_(stored_dtype(file, name)) {
  if (stored_.shape != shape) {
    reject("{}: {} has the shape {}, but {} calls for {}. Use files that belong together.",
           file.path().string(), name, stored_.shape, shape_source, shape);
  }
}

at::Tensor FloatTensorInFile::slice(int64_t first, int64_t most) const {
  const int64_t count = std::min(most, stored_.bytes / size_of(dtype_) - first);
  at::Tensor host = at::empty({count}, scalar_type_of(dtype_));
  file_.read(stored_, {static_cast<std::byte*>(host.data_ptr()), host.nbytes()}, first * size_of(dtype_));
  return host;
}

void FloatTensorInFile::read_into(const at::Tensor& destination, Device& device) const {
  for (int64_t first = 0; first < destination.numel(); first += kReadSliceElements) {
    const at::Tensor piece =
        device.upload(slice(first, std::min(kReadSliceElements, destination.numel() - first)));
    destination.view(-1).narrow(0, first, piece.numel()).copy_(piece);
  }
}

bool FloatTensorInFile::equals(const FloatTensorInFile& other) const {
  if (dtype_ != other.dtype_) return false;
  if (&file_ == &other.file_ && stored_.offset == other.stored_.offset &&
      stored_.strides == other.stored_.strides)
    return true;
  for (int64_t first = 0; first < stored_.bytes / size_of(dtype_); first += kReadSliceElements) {
    if (!slice(first).equal(other.slice(first))) return false;
  }
  return true;
}

at::Tensor FloatTensorInFile::mean_row(int64_t rows) const {
  const int64_t width = stored_.bytes / size_of(dtype_) / stored_.shape.front();
  const int64_t rows_at_once = std::max<int64_t>(1, kReadSliceElements / 4 / width);
  // In float64, the order of the sum does not show, and all ranks get the same.
  const at::Tensor sum = at::empty({width}, at::kDouble).zero_();
  for (int64_t first = 0; first < rows; first += rows_at_once)
    sum.add_(slice(first * width, std::min(rows_at_once, rows - first) * width)
                 .view({-1, width})
                 .sum(0, /*keepdim=*/false, at::kDouble));
  return sum.div_(rows).to(at::kFloat);
}

int64_t FloatTensorInFile::count_twins(int64_t row) const {
  constexpr double kSameRow = 0.05;
  constexpr int64_t kElementsAtOnce = 262'144;
  const int64_t width = stored_.shape.back();
  const int64_t rows_at_once = std::max<int64_t>(1, kElementsAtOnce / width);
  const at::Tensor own = slice(row * width, width).to(at::kFloat);
  const at::Tensor nearest = own.norm().mul(kSameRow);
  int64_t count = 0;
  for (int64_t first = 0; first < stored_.shape.front(); first += rows_at_once) {
    const at::Tensor others = slice(first * width, rows_at_once * width).view({-1, width});
    count += others.sub(own).square_().sum(1).sqrt_().le(nearest).sum().item<int64_t>();
  }
  return count - 1;
}

std::string fingerprint_of(std::span<const std::unique_ptr<TensorFile>> files) {
  constexpr int64_t kSampleBytes = 16384;
  constexpr int64_t kSamples = 4;
  std::map<std::string, std::string> samples;
  for (const auto& file : files) {
    for (const auto& [name, stored] : file->tensors()) {
      Sha256 hash;
      std::vector<std::byte> sample(std::min(kSampleBytes, stored.bytes));
      const int64_t room = stored.bytes - std::ssize(sample);
      for (int64_t index = 0; index < (room > 0 ? kSamples : 1); ++index) {
        // Samples start on whole elements, whatever the dtype.
        const int64_t start = index + 1 == kSamples ? room : room * index / (kSamples - 1) / 8 * 8;
        file->read(stored, sample, start);
        hash.add(sample);
      }
      samples[name] = hash.finish();
    }
  }
  std::string all;
  for (const auto& [name, sample] : samples) all.append(name).append(sample);
  return digest_of_text(all);
}

}  // namespace ringtune
