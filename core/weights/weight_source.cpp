#include "core/weights/weight_source.h"

#include <algorithm>
#include <numbers>
#include <set>

#include "core/support/error.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// Whether it is a weight or a bias inside one of the model's blocks, whose results would be wrong without it.
bool belongs_to_a_block(const std::string& name, const std::set<std::string>& known,
                        const std::string& base_prefix) {
  constexpr std::string_view kLayers = "layers.";
  const size_t layers = name.find(kLayers);
  if (layers == std::string::npos || !(name.ends_with(".weight") || name.ends_with(".bias"))) return false;
  const std::string block = name.substr(0, name.find('.', layers + kLayers.size())) + ".";
  return std::ranges::any_of(known, [&](const std::string& other) {
    return other.starts_with(block) || other.starts_with(base_prefix + block);
  });
}

}  // namespace

WeightSource::WeightSource(std::string model_name, std::vector<std::unique_ptr<TensorFile>> files,
                           Fresh fresh)
    : model_name_(std::move(model_name)), files_(std::move(files)), fresh_(fresh) {
  for (const auto& file : files_) {
    for (const auto& [name, stored] : file->tensors()) {
      file_of_[name] = file.get();
      is_quantised_ = is_quantised_ || name.find(".quant_state.bitsandbytes__") != std::string::npos;
    }
  }
}

QuantisedTensorInFiles::Finder WeightSource::finder() const {
  return [this](const std::string& name) { return file_of_.contains(name) ? file_of_.at(name) : nullptr; };
}

std::optional<std::string> WeightSource::held_as(const std::string& name,
                                                 const std::string& base_prefix) const {
  if (file_of_.contains(name)) return name;
  if (!name.starts_with(base_prefix)) return std::nullopt;
  const std::string bare = name.substr(base_prefix.size());
  return file_of_.contains(bare) ? std::optional(bare) : std::nullopt;
}

FloatTensorInFile WeightSource::open(const std::string& stored_name, const Weight& weight) const {
  return {*file_of_.at(stored_name), stored_name, weight.shape, "config.json"};
}

void WeightSource::locate(Layers& layers) const {
  for (Weight& weight : layers.weights) {
    locate(weight, layers.base_prefix);
    form_of(weight);
  }
  check_unused(layers);
}

// Tied tensors are stored under any of their names, or under several. Copies that differ stay apart.
void WeightSource::locate(Weight& weight, const std::string& base_prefix) const {
  const std::optional<std::string> own = held_as(weight.name, base_prefix);
  weight.is_fresh = weight.is_fresh || files_.empty() || (weight.is_buffer && !own);
  if (weight.is_fresh) {
    weight.stored_name = weight.tied_names.empty() ? weight.name : weight.tied_names.front();
    return;
  }

  std::optional<std::string> found;
  for (const std::string& name : weight.tied_names) {
    if (!found) found = held_as(name, base_prefix);
  }
  if (!found || (own && !open(*own, weight).equals(open(*found, weight)))) found = own;
  if (!found) {
    reject("{}: the weights have no {}, which config.json calls for. Use files that belong together.",
           model_name_, weight.name);
  }
  weight.stored_name = *found;
}

void WeightSource::check_unused(const Layers& layers) const {
  std::set<std::string> known;
  for (const Weight& weight : layers.weights) {
    known.insert(weight.name);
    known.insert(weight.tied_names.begin(), weight.tied_names.end());
  }
  std::vector<std::string> unused;
  for (const auto& entry : file_of_) {
    // The parts of a 4-bit matrix are named after it.
    const size_t part = entry.first.find(".weight.");
    const std::string name =
        part == std::string::npos ? entry.first : entry.first.substr(0, part) + ".weight";
    const bool is_unneeded = std::ranges::any_of(
        layers.unneeded, [&](const std::string& piece) { return name.find(piece) != std::string::npos; });
    if (!is_unneeded && !known.contains(name) && !known.contains(layers.base_prefix + name))
      unused.push_back(name);
  }
  if (unused.empty()) return;
  for (const std::string& name : unused) {
    if (!belongs_to_a_block(name, known, layers.base_prefix)) continue;
    reject(
        "{}: the weights have {}, for which the blocks that config.json describes have no place, so they "
        "would compute something else. Use the config.json that belongs to these weights.",
        model_name_, name);
  }
  log::warn(
      fmt::format("the model that config.json describes has no place for {} in the weights, such as {}.",
                  count_of(std::ssize(unused), "tensor"), unused.front()));
}

WeightSource::Form WeightSource::form_of(const Weight& weight) const {
  if (weight.is_fresh) return {files_.empty() ? fresh_.dtype : DType::kFloat32};
  if (!QuantisedTensorInFiles::is_stored(finder(), weight.stored_name))
    return {open(weight.stored_name, weight).dtype()};
  return {DType::kFloat32, true,
          QuantisedTensorInFiles(finder(), weight.stored_name, weight.shape).is_double_quantised()};
}

QuantisedMatrix WeightSource::read_quantised(const Weight& weight, Device& device) const {
  return QuantisedTensorInFiles(finder(), weight.stored_name, weight.shape).read(device);
}

int64_t WeightSource::count_twins(const Weight& weight, int64_t row) const {
  return weight.is_fresh || form_of(weight).is_quantised ? 0
                                                         : open(weight.stored_name, weight).count_twins(row);
}

void WeightSource::read_into(const Weight& weight, const Tensor& destination, Device& device) const {
  if (weight.is_fresh) {
    fill_fresh(weight, destination, device);
  } else if (form_of(weight).is_quantised) {
    read_quantised(weight, device).dequantise(device, destination);
  } else {
    open(weight.stored_name, weight).read_into(destination, device);
  }
}

void WeightSource::fill_fresh(const Weight& weight, const Tensor& destination, Device& device) const {
  if (weight.start != Weight::Start::kRandom) {
    destination.fill_(weight.start == Weight::Start::kOne ? 1 : 0);
    return;
  }
  device.run(FillUniform{dtype_of(destination), destination.data_ptr(), weight.shape.front(),
                         weight.shape.back(),
                         derive_key(derive_key(fresh_.seed, "base weights"), weight.stored_name),
                         static_cast<float>(fresh_.deviation * std::numbers::sqrt3)});
  // Rounded as a file would have it, so that the values do not depend on how they are held.
  const at::ScalarType stored = scalar_type_of(form_of(weight).dtype);
  for (const Tensor& piece : destination.view(-1).split(kReadSliceBytes / 4)) piece.copy_(piece.to(stored));
}

}  // namespace ringtune
