#include "core/weights/quantised_tensor.h"

#include <ATen/ops/empty.h>

#include "core/support/json.h"

namespace ringtune {
namespace {

constexpr int64_t kLargestState = 65536;

// Empty when there is none.
std::string state_name(const QuantisedTensorInFiles::Finder& file_of, const std::string& name) {
  for (const char* kind : {"nf4", "fp4"}) {
    std::string state = name + ".quant_state.bitsandbytes__" + kind;
    if (file_of(state) != nullptr) return state;
  }
  return {};
}

}  // namespace

bool QuantisedTensorInFiles::is_stored(const Finder& file_of, const std::string& name) {
  return !state_name(file_of, name).empty();
}

QuantisedTensorInFiles::QuantisedTensorInFiles(Finder file_of, std::string name,
                                               const std::vector<int64_t>& shape)
    : file_of_(std::move(file_of)), name_(std::move(name)), count_(shape.front() * shape.back()) {
  read_state(shape);
  for (const Part& part : parts()) {
    const std::string part_name = name_ + part.suffix;
    const TensorFile* file = file_of_(part_name);
    if (file == nullptr) {
      reject("{}: the 4-bit tensor {} lacks {}. Download the model again, or use the unquantised one.",
             file_of_(name_)->path().string(), name_, part_name);
    }
    // quant_storage may label the codes' bytes as any dtype.
    const StoredTensor& stored = file->tensors().at(part_name);
    const int64_t bytes = part.count * static_cast<int64_t>(c10::elementSize(part.type));
    if (stored.bytes != bytes || (part.type == at::kFloat && stored.dtype != "F32")) {
      reject("{}: {} is {} bytes of {}, but config.json calls for {}{}. Use files that belong together.",
             file->path().string(), part_name, stored.bytes, stored.dtype, bytes,
             part.type == at::kFloat ? " of F32" : "");
    }
  }
}

void QuantisedTensorInFiles::read_state(const std::vector<int64_t>& shape) {
  const std::string name = state_name(file_of_, name_);
  const TensorFile& file = *file_of_(name);
  const StoredTensor& stored = file.tensors().at(name);
  std::string text(std::min(stored.bytes, kLargestState), ' ');
  file.read(stored, std::as_writable_bytes(std::span(text)), 0);

  const JsonFields state(Json::parse(text, nullptr, /*allow_exceptions=*/false),
                         file.path().string() + ": " + name);
  if (!state.json().is_object()) reject("{} is not a JSON object. Download the model again.", state.place());
  if (state.json().value("shape", Json()) != Json(shape))
    state.reject_value("shape", Json(shape).dump() + ", as config.json calls for");
  if (state.require<int64_t>("blocksize") != kNf4BlockSize)
    state.reject_value("blocksize", "64: no other is supported, so use the unquantised model");

  double_quantised_ = state.has("nested_offset");
  if (!double_quantised_) return;
  offset_ = static_cast<float>(state.require<double>("nested_offset"));
  if (state.require<int64_t>("nested_blocksize") != kNf4GroupSize)
    state.reject_value("nested_blocksize", "256: no other is supported, so use the unquantised model");
}

std::vector<QuantisedTensorInFiles::Part> QuantisedTensorInFiles::parts() const {
  using M = QuantisedMatrix;
  const int64_t blocks = divide_up(count_, kNf4BlockSize);
  std::vector<Part> parts{{"", at::kByte, divide_up(count_, 2), &M::codes},
                          {".quant_map", at::kFloat, kNf4Levels, &M::levels}};
  if (double_quantised_) {
    parts.push_back({".absmax", at::kByte, blocks, &M::scale_codes});
    parts.push_back({".nested_absmax", at::kFloat, divide_up(blocks, kNf4GroupSize), &M::scales});
    parts.push_back({".nested_quant_map", at::kFloat, kScaleLevels, &M::scale_levels});
  } else {
    parts.push_back({".absmax", at::kFloat, blocks, &M::scales});
  }
  return parts;
}

QuantisedMatrix QuantisedTensorInFiles::read(Device& device) const {
  QuantisedMatrix matrix{.count = count_, .offset = offset_};
  for (const Part& part : parts()) {
    const TensorFile& file = *file_of_(name_ + part.suffix);
    const Tensor host = at::empty({part.count}, part.type);
    file.read(file.tensors().at(name_ + part.suffix),
              {static_cast<std::byte*>(host.data_ptr()), host.nbytes()}, 0);
    matrix.*part.destination = device.upload(host);
  }
  return matrix;
}

}  // namespace ringtune
