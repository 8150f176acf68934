#include "core/checkpoint/training_tensors.h"

#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <set>

#include "core/checkpoint/checkpoint_store.h"
#include "core/hub/weight_files.h"
#include "core/support/digest.h"
#include "core/support/error.h"
#include "core/weights/adapter.h"
#include "core/weights/stored_tensor.h"

namespace ringtune {
namespace {

constexpr int64_t kSliceValues = kReadSliceBytes / sizeof(float);
// Where in its first block of scales a tensor starts. Those that are stacked for one product share blocks.
constexpr const char* kBlockOffset = ".block_offset";

struct NamedTensor {
  std::string name;
  Tensor tensor;
  bool is_on_host = false;
};

const char* stored_dtype_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kLong) return "I64";
  return tensor.scalar_type() == at::kByte ? "U8" : "F32";
}

std::span<const std::byte> bytes_of(const Tensor& host) {
  return {static_cast<const std::byte*>(host.const_data_ptr()), host.nbytes()};
}

// The slices of the optimiser's state arrays that belong to one parameter.
std::vector<NamedTensor> moments_of(const Parameter& parameter, const Optimizer& optimizer) {
  const auto [moments, first] = optimizer.moments_of(parameter);
  const int64_t end = first + parameter.master.numel();
  std::vector<NamedTensor> parts;
  for (const AdamState::Array& array : moments.arrays()) {
    const int64_t step = array.values_per_entry;
    const Tensor part = array.entries.slice(0, first / step, divide_up(end, step));
    parts.push_back({parameter.name + "." + array.name, step == 1 ? part.view(parameter.shape) : part,
                     moments.is_offloaded()});
  }
  return parts;
}

// Broadcasts a tensor piece by piece. On rank 0, `read` supplies each piece's bytes.
void share(Communicator& ranks, const Tensor& destination,
           const std::function<void(std::span<std::byte>, int64_t)>& read) {
  for (int64_t first = 0; first < destination.numel(); first += kSliceValues) {
    const Tensor piece = destination.view(-1).slice(0, first, first + kSliceValues);
    std::vector<std::byte> bytes(piece.nbytes());
    if (ranks.rank() == 0) read(bytes, first * piece.element_size());
    ranks.broadcast_bytes(bytes);
    piece.copy_(at::from_blob(bytes.data(), piece.sizes(), piece.scalar_type()));
  }
}

}  // namespace

void save_moments(FolderWriter& writer, const Parameters& parameters, const Optimizer& optimizer,
                  Device& device) {
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : parameters.all()) {
    std::ranges::move(moments_of(parameter, optimizer), std::back_inserter(tensors));
    if (const auto [moments, first] = optimizer.moments_of(parameter); moments.in_8_bits()) {
      const Tensor offset = device.pinned({1}, at::kLong).fill_(first % kAdamWBlock);
      tensors.push_back({parameter.name + kBlockOffset, offset, /*is_on_host=*/true});
    }
  }
  std::vector<PlannedTensor> plan;
  plan.reserve(tensors.size());
  for (const auto& [name, tensor, is_on_host] : tensors)
    plan.push_back({name, stored_dtype_of(tensor), tensor.sizes().vec()});

  device.synchronize();
  Tensor host;
  const auto fetch = [&](size_t index) {
    host.reset();
    host = tensors[index].is_on_host ? tensors[index].tensor : device.download(tensors[index].tensor);
    return bytes_of(host);
  };
  writer.add(kOptimizerFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kOptimizerFile, plan, fetch, write);
  });
}

std::string digest_of_masters(const Parameters& parameters, Device& device) {
  Sha256 hash;
  for (int64_t first = 0; first < parameters.length(); first += kSliceValues)
    hash.add(bytes_of(device.download(parameters.masters().slice(0, first, first + kSliceValues))));
  return hash.finish();
}

SavedTensors::SavedTensors(const Path& folder, bool is_adapter, const Layers& layers,
                           const Parameters& parameters)
    : folder_(folder) {
  if (is_adapter) {
    files_.push_back(open_adapter_weights(folder));
  } else {
    files_ = open_weight_files(ModelFiles(folder, "", ""));
  }
  files_.push_back(std::make_unique<SafetensorsFile>(folder / kOptimizerFile));
  for (const auto& file : files_) {
    for (const auto& [name, tensor] : file->tensors())
      places_[name.substr(name.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0)] = {file.get(),
                                                                                            &tensor};
  }
  // A model's files hold tied weights once.
  for (const Weight& weight : layers.weights) {
    if (is_adapter || weight.tied_names.empty() || !places_.contains(weight.tied_names.front())) continue;
    places_.try_emplace(weight.name, places_.at(weight.tied_names.front()));
  }

  const auto reject_difference = [&](const std::string& name, std::string_view difference) {
    reject(
        "this is not the run that wrote {}: {} {}. Put lora_target_modules and lora_modules_to_save back to "
        "resume it.",
        folder.string(), name, difference);
  };
  std::set<std::string> trained;
  for (const Parameter& parameter : parameters.all()) {
    if (!places_.contains(parameter.name)) reject_difference(parameter.name, "was not trained in it");
    trained.insert(std::string(kAdapterPrefix) + parameter.name);
  }
  for (const auto& [name, tensor] : files_.front()->tensors()) {
    if (is_adapter && !trained.contains(name)) reject_difference(name, "was trained in it, and is not now");
  }
}

SavedTensors::Place SavedTensors::find(const std::string& name, const Tensor& like) const {
  const auto found = places_.find(name);
  if (found == places_.end() || found->second.tensor->dtype != stored_dtype_of(like) ||
      found->second.tensor->shape != like.sizes().vec()) {
    reject("{} has no {} of the shape {} in {}. Resume with the options of the run that wrote it.",
           folder_.string(), name, like.sizes().vec(), stored_dtype_of(like));
  }
  return found->second;
}

void SavedTensors::check_block_offset(const Parameter& parameter, int64_t offset) const {
  int64_t saved = 0;
  const Place place = find(parameter.name + kBlockOffset, at::from_blob(&saved, {1}, at::kLong));
  place.file->read(*place.tensor, std::as_writable_bytes(std::span(&saved, 1)), 0);
  if (saved != offset) {
    reject(
        "{}: the 8-bit moments of {} are cut into other blocks than this run's. Resume with the options of "
        "the run that wrote it.",
        folder_.string(), parameter.name);
  }
}

void SavedTensors::load(const SavedTensors* saved, Communicator& ranks, const Parameters& parameters,
                        const Optimizer& optimizer) {
  optimizer.prepare_to_load();
  for (const Parameter& parameter : parameters.all()) {
    if (const auto [moments, first] = optimizer.moments_of(parameter);
        saved != nullptr && moments.in_8_bits())
      saved->check_block_offset(parameter, first % kAdamWBlock);
    std::vector<NamedTensor> tensors = moments_of(parameter, optimizer);
    tensors.push_back({parameter.name, parameter.master});
    for (const NamedTensor& named : tensors) {
      share(ranks, named.tensor, [&](std::span<std::byte> into, int64_t skip) {
        const Place place = saved->find(named.name, named.tensor);
        place.file->read(*place.tensor, into, skip);
      });
    }
  }
  parameters.refresh_values();
}

}  // namespace ringtune
