#include "core/weights/adapter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/hub/weight_files.h"
#include "core/support/error.h"
#include "core/weights/adapter_config.h"
#include "core/weights/stored_tensor.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

std::string stored_name(const std::string& name) { return std::string(kAdapterPrefix) + name; }

// The name of a weight inside one of peft's wrappers.
std::string inside(const char* wrapper, const Weight& weight) {
  return module_of(weight) + wrapper + weight.name.substr(weight.name.rfind('.'));
}

bool contains(const std::string& name, std::string_view part) { return name.find(part) != std::string::npos; }

}  // namespace

SavedAdapter::SavedAdapter(const Path& folder) : file_(open_adapter_weights(folder)) {}

std::optional<std::string> SavedAdapter::key_of(const std::string& name) const {
  for (const std::string& spelling : spellings_of(name)) {
    if (file_->tensors().contains(stored_name(spelling))) return stored_name(spelling);
  }
  return std::nullopt;
}

FloatTensorInFile SavedAdapter::open(const Parameter& parameter) const {
  const std::optional<std::string> key = key_of(parameter.name);
  if (!key) {
    reject("{} has no {}, which {} calls for. Use the adapter's own base model and config.",
           file_->path().string(), stored_name(parameter.name), kAdapterConfigFile);
  }
  return {*file_, *key, parameter.shape, "this model with its adapter_config.json"};
}

std::optional<std::vector<int64_t>> SavedAdapter::shape_of(const std::string& name) const {
  const std::optional<std::string> key = key_of(name);
  return key ? std::optional(file_->tensors().at(*key).shape) : std::nullopt;
}

std::string SavedAdapter::fingerprint() const { return fingerprint_of({&file_, 1}); }

bool SavedAdapter::is_discarded(const std::string& name) const {
  return std::ranges::any_of(
      discarded_, [&](const std::string& module) { return name.starts_with(stored_name(module)); });
}

std::optional<int64_t> SavedAdapter::vocabulary() const {
  for (const auto& [key, stored] : file_->tensors()) {
    const bool is_table = contains(key, ".embed_tokens.") || contains(key, ".lm_head.");
    if (is_table && key.ends_with(".weight") && !contains(key, ".lora_A.") && stored.shape.size() == 2)
      return stored.shape.front();
  }
  return std::nullopt;
}

std::optional<std::string> SavedAdapter::frozen_copy_of(const Weight& weight) const {
  if (!weight.has_token_rows || weight.trained != nullptr) return std::nullopt;
  for (const char* wrapper : {"", ".base_layer", ".token_adapter.base_layer"}) {
    if (key_of(inside(wrapper, weight))) return inside(wrapper, weight);
  }
  return std::nullopt;
}

std::vector<CarriedTensor> SavedAdapter::frozen_tables(const Layers& layers) const {
  std::vector<CarriedTensor> tables;
  for (const Weight& weight : layers.weights) {
    if (const auto name = frozen_copy_of(weight))
      tables.push_back({stored_name(*name), file_.get(), &file_->tensors().at(key_of(*name).value_or(""))});
  }
  return tables;
}

// Tied tables take one copy, whichever of them it was saved for.
void SavedAdapter::replace_tables(Layers& layers, WeightSource& source) const {
  for (Weight& weight : layers.weights) {
    if (!weight.has_token_rows || weight.trained != nullptr) continue;
    const auto owner = std::ranges::find_if(layers.weights, [&](const Weight& other) {
      return (&other == &weight || std::ranges::count(weight.tied_names, other.name) > 0) &&
             frozen_copy_of(other);
    });
    if (owner != layers.weights.end())
      source.replace(weight, *file_, key_of(frozen_copy_of(*owner).value_or("")).value_or(""));
  }
}

// A plain target such as q_proj also matches a wrapper's towers. Training on text leaves their B at zero.
bool SavedAdapter::is_idle_in_a_tower(const std::string& key) const {
  const bool is_in_tower = contains(key, "vision") || contains(key, "visual") || contains(key, "audio") ||
                           contains(key, "multi_modal");
  if (!is_in_tower || !contains(key, ".lora_")) return false;
  if (!contains(key, ".lora_B.")) return true;
  const CarriedTensor b{key, file_.get(), &file_->tensors().at(key)};
  return std::ranges::all_of(b.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

void SavedAdapter::check(const Layers& layers, const Parameters& parameters) const {
  std::set<std::optional<std::string>> expected;
  for (const Parameter& parameter : parameters.all()) {
    if (!is_discarded(stored_name(parameter.name))) open(parameter);
    expected.insert(key_of(parameter.name));
  }
  for (const Weight& weight : layers.weights) {
    if (const auto copy = frozen_copy_of(weight)) expected.insert(key_of(*copy));
    // peft may save a trained table, or its rows, under further names.
    if (weight.trained_rows != nullptr)
      expected.insert(key_of(module_of(weight) + std::string(kTrainedRowsSuffix)));
    for (const char* wrapper : {"", ".modules_to_save", ".original_module"}) {
      if (weight.trained != nullptr) expected.insert(key_of(inside(wrapper, weight)));
    }
  }
  for (const auto& [key, stored] : file_->tensors()) {
    if (expected.contains(key) || is_discarded(key) || is_idle_in_a_tower(key)) continue;
    reject(
        "{} holds {}, which is not LoRA on a targeted linear layer of this model or a module to save, and "
        "would be lost. Use the adapter's own base model, or an adapter without it.",
        file_->path().string(), key);
  }
}

void SavedAdapter::load(const Parameters& parameters, Device& device) const {
  for (const Parameter& parameter : parameters.all()) {
    if (!is_discarded(stored_name(parameter.name))) open(parameter).read_into(parameter.master, device);
  }
}

void initialise_lora(uint64_t seed, const Parameters& parameters, Device& device) {
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.name.ends_with(".lora_A.weight")) continue;
    device.run(FillUniform{.dtype = DType::kFloat32,
                           .output = parameter.master.data_ptr(),
                           .rows = parameter.shape[0],
                           .width = parameter.shape[1],
                           .key = derive_key(derive_key(seed, "adapter"), parameter.name),
                           .bound = 1 / std::sqrt(static_cast<float>(parameter.shape[1]))});
  }
}

void save_adapter(FolderWriter& writer, const Layers& layers, const Parameters& parameters,
                  std::span<const CarriedTensor> frozen_tables, Device& device) {
  const Tensor host = device.download(parameters.masters());
  std::vector<TensorToStore> tensors;
  const auto add = [&](const std::string& name, const Parameter& parameter) {
    const std::span values(host.const_data_ptr<float>() + parameter.master.storage_offset(),
                           parameter.master.numel());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail("{} is not finite, so the run has diverged and is not saved. Lower learning_rate.",
           parameter.name);
    tensors.push_back({stored_name(name), "F32", parameter.shape, std::as_bytes(values)});
  };
  for (const Parameter& parameter : parameters.all()) add(parameter.name, parameter);
  for (const Weight& weight : layers.weights) {
    if (weight.trained != nullptr && weight.trained->name != weight.name) add(weight.name, *weight.trained);
  }
  std::deque<std::vector<std::byte>> copies;
  for (const CarriedTensor& table : frozen_tables)
    tensors.push_back(
        {table.name, table.stored->dtype, table.stored->shape, copies.emplace_back(table.bytes())});
  writer.add(kAdapterWeightsFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kAdapterWeightsFile, tensors, write);
  });
}

}  // namespace ringtune
