#include "core/weights/adapter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/hub/weight_files.h"
#include "core/support/error.h"
#include "core/weights/adapter_config.h"
#include "core/weights/stored_tensor.h"

namespace ringtune {
namespace {

std::string stored_name(const std::string& name) { return std::string(kAdapterPrefix) + name; }

FloatTensorInFile find_in(const TensorFile& file, const Parameter& parameter) {
  const std::string name = stored_name(parameter.name);
  if (!file.tensors().contains(name)) {
    reject("{} has no {}, which {} calls for. Use the adapter's own base model and config.",
           file.path().string(), name, kAdapterConfigFile);
  }
  return {file, name, parameter.shape, "this model with its adapter_config.json"};
}

}  // namespace

SavedAdapter::SavedAdapter(const Path& folder) : file_(open_adapter_weights(folder)) {}

std::optional<std::vector<int64_t>> SavedAdapter::shape_of(const std::string& name) const {
  const auto found = file_->tensors().find(stored_name(name));
  if (found == file_->tensors().end()) return std::nullopt;
  return found->second.shape;
}

std::string SavedAdapter::fingerprint() const { return fingerprint_of({&file_, 1}); }

bool SavedAdapter::is_discarded(const std::string& name) const {
  return !discarded_.empty() && name.starts_with(stored_name(discarded_));
}

void SavedAdapter::check(const Parameters& parameters) const {
  std::set<std::string> expected;
  for (const Parameter& parameter : parameters.all()) {
    if (!is_discarded(stored_name(parameter.name))) find_in(*file_, parameter);
    expected.insert(stored_name(parameter.name));
  }
  for (const auto& [name, stored] : file_->tensors()) {
    if (expected.contains(name) || is_discarded(name)) continue;
    reject(
        "{} holds {}, which is not LoRA on a targeted linear layer of this model or a module to save, and "
        "would be lost. Use the adapter's own base model, or an adapter without it.",
        file_->path().string(), name);
  }
}

void SavedAdapter::load(const Parameters& parameters, Device& device) const {
  for (const Parameter& parameter : parameters.all()) {
    if (!is_discarded(stored_name(parameter.name)))
      find_in(*file_, parameter).read_into(parameter.master, device);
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

void save_adapter(FolderWriter& writer, const Parameters& parameters, Device& device) {
  const Tensor host = device.download(parameters.masters());
  std::vector<TensorToStore> tensors;
  for (const Parameter& parameter : parameters.all()) {
    const std::span values(host.const_data_ptr<float>() + parameter.master.storage_offset(),
                           parameter.master.numel());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail("{} is not finite, so the run has diverged and is not saved. Lower learning_rate.",
           parameter.name);
    tensors.push_back({stored_name(parameter.name), "F32", parameter.shape, std::as_bytes(values)});
  }
  writer.add(kAdapterWeightsFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kAdapterWeightsFile, tensors, write);
  });
}

}  // namespace ringtune
