#include "core/checkpoint/training_tensors.h"

#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <set>

#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/manifest.h"
#include "core/hub/weight_files.h"
#include "core/support/digest.h"
#include "core/support/error.h"
#include "core/weights/adapter.h"
#include "core/weights/frozen_copy.h"
#include "core/weights/stored_tensor.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

// Where in its first block of scales a tensor starts. Those that are stacked for one product share blocks.
constexpr const char* kBlockOffset = ".block_offset";
// The reference's tensors have the same names as the trained ones, so they get this prefix.
constexpr const char* kOfReference = "reference.";

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

const char* stored_dtype_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kLong) return "I64";
  return tensor.scalar_type() == at::kByte ? "U8" : "F32";
}

std::span<const std::byte> bytes_of(const Tensor& host) {
  return {static_cast<const std::byte*>(host.const_data_ptr()), host.nbytes()};
}

// Where a parameter starts in its group. Nothing if it is not in it.
std::optional<int64_t> start_in(const Optimizer::Group& group, const Parameter& parameter) {
  const int64_t offset = parameter.value.storage_offset();
  return offset >= group.start && offset < group.end ? std::optional(offset - group.start) : std::nullopt;
}

// Each parameter's slice of one of the optimiser's arrays.
std::vector<NamedTensor> slices_of(const WholeState& state, const WholeState::Moments& moments) {
  const Tensor whole = state.place_of(moments);
  const int64_t step = moments.array->values_per_entry;
  std::vector<NamedTensor> slices;
  for (const Parameter& parameter : state.parameters().all()) {
    const std::optional<int64_t> first = start_in(*moments.group, parameter);
    if (!first) continue;
    const Tensor part = whole.slice(0, *first / step, divide_up(*first + parameter.value.numel(), step));
    slices.push_back(
        {parameter.name + "." + moments.array->name, step == 1 ? part.view(parameter.shape) : part});
  }
  return slices;
}

// Calls visit(parameter, its block offset) for those whose moments are in 8 bits.
template <class Visit>
void for_8_bit_parameters(const WholeState& state, const Visit& visit) {
  const Optimizer::Group& matrices = *state.moments().front().group;
  for (const Parameter& parameter : state.parameters().all()) {
    const std::optional<int64_t> first = start_in(matrices, parameter);
    if (first && matrices.moments.in_8_bits()) visit(parameter, *first % kAdamWBlock);
  }
}

// Broadcasts a tensor piece by piece. On rank 0, `read` supplies each piece's bytes.
void broadcast_tensor(Communicator& ranks, const Tensor& destination,
                      const std::function<void(std::span<std::byte>, int64_t)>& read) {
  for (int64_t first = 0; first < destination.numel(); first += kReadSliceElements) {
    const Tensor piece = destination.view(-1).slice(0, first, first + kReadSliceElements);
    std::vector<std::byte> bytes(piece.nbytes());
    if (ranks.rank() == 0) read(bytes, first * piece.element_size());
    ranks.broadcast_bytes(bytes);
    piece.copy_(at::from_blob(bytes.data(), piece.sizes(), piece.scalar_type()));
  }
}

std::string without_adapter_prefix(const std::string& name) {
  return name.substr(name.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0);
}

}  // namespace

void save_moments(FolderWriter& writer, const WholeState& state, Device& device) {
  // An array's slices follow one another, so that each array is gathered once.
  std::vector<PlannedTensor> plan;
  std::vector<std::function<Tensor()>> fetches;
  const auto add = [&](const std::string& name, const Tensor& like, std::function<Tensor()> fetch) {
    plan.push_back({name, stored_dtype_of(like), like.sizes().vec()});
    fetches.push_back(std::move(fetch));
  };
  for (size_t index = 0; index < state.moments().size(); ++index) {
    for (const NamedTensor& slice : slices_of(state, state.moments()[index])) {
      add(slice.name, slice.tensor, [&, index, tensor = slice.tensor] {
        state.gather_moments(index);
        return state.is_on_host(state.moments()[index]) ? tensor : device.download(tensor);
      });
    }
  }
  for_8_bit_parameters(state, [&](const Parameter& parameter, int64_t offset) {
    const Tensor stored = device.pinned({1}, at::kLong).fill_(offset);
    add(parameter.name + kBlockOffset, stored, [stored] { return Tensor(stored); });
  });

  device.synchronize();
  Tensor host;
  const auto fetch = [&](size_t index) {
    host.reset();
    host = fetches[index]();
    return bytes_of(host);
  };
  writer.add(kOptimizerFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kOptimizerFile, plan, fetch, write);
  });
}

std::string digest_of_replica(const Parameters& parameters, Device& device) {
  const Tensor& replica = parameters.has_all_masters() ? parameters.masters() : parameters.values();
  uint32_t crc = 0;
  for (int64_t first = 0; first < replica.numel(); first += kReadSliceElements)
    crc = crc32_of(bytes_of(device.download(replica.slice(0, first, first + kReadSliceElements))), crc);
  return std::to_string(crc);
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
  const auto add_places = [&](const auto& file, const std::string& prefix) {
    for (const auto& [name, tensor] : file->tensors())
      places_[prefix + without_adapter_prefix(name)] = {file.get(), &tensor};
  };
  for (const auto& file : files_) add_places(file, "");
  has_reference_ = is_there(folder / kReferenceAdapterFile);
  if (has_reference_)
    add_places(files_.emplace_back(std::make_unique<SafetensorsFile>(folder / kReferenceAdapterFile)),
               kOfReference);
  if (!is_adapter) locate_model_weights(layers);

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
    // An adapter may also hold frozen tables, and these have no moments.
    const std::string own = without_adapter_prefix(name) + ".";
    const auto next = places_.lower_bound(own);
    if (is_adapter && !trained.contains(name) && next != places_.end() && next->first.starts_with(own))
      reject_difference(name, "was trained in it, and is not now");
  }
}

// A model's files hold tied weights once, and may spell a weight otherwise, or hold it in pieces.
void SavedTensors::locate_model_weights(const Layers& layers) {
  for (const Weight& weight : layers.weights) {
    Weight stored = weight;
    if (!weight.tied_names.empty() && !places_.contains(saved_names_of(layers, weight).front()))
      stored.name = weight.tied_names.front();
    const std::vector<std::string> names = saved_names_of(layers, stored);
    if (!places_.contains(names.front())) continue;
    places_.try_emplace(weight.name, places_.at(names.front()));
    if (weight.is_in_pieces) pieces_[weight.name] = names;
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

void SavedTensors::read(const std::string& name, const Tensor& like, std::span<std::byte> into,
                        int64_t skip) const {
  if (!pieces_.contains(name)) {
    const Place place = find(name, like);
    place.file->read(*place.tensor, into, skip);
    return;
  }
  const std::vector<std::string>& names = pieces_.at(name);
  const Tensor piece = like.view({std::ssize(names), -1, like.size(-1)}).select(0, 0);
  const auto bytes = static_cast<int64_t>(piece.nbytes());
  while (!into.empty()) {
    const int64_t count = std::min(std::ssize(into), bytes - skip % bytes);
    const Place place = find(names[skip / bytes], piece);
    place.file->read(*place.tensor, into.first(count), skip % bytes);
    into = into.subspan(count);
    skip += count;
  }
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

void SavedTensors::load_reference(const SavedTensors* saved, Communicator& ranks,
                                  const Parameters& parameters) {
  if (!ranks.broadcast(saved != nullptr && saved->has_reference_)) return;
  for (const Parameter& parameter : parameters.all()) {
    broadcast_tensor(ranks, parameter.master, [&](std::span<std::byte> into, int64_t skip) {
      saved->read(kOfReference + parameter.name, parameter.master, into, skip);
    });
  }
  parameters.refresh_values();
}

void SavedTensors::load(const SavedTensors* saved, Communicator& ranks, const WholeState& state) {
  const auto read = [&](const NamedTensor& named) {
    broadcast_tensor(ranks, named.tensor, [&](std::span<std::byte> into, int64_t skip) {
      saved->read(named.name, named.tensor, into, skip);
    });
  };
  if (saved != nullptr) {
    for_8_bit_parameters(state, [&](const Parameter& parameter, int64_t offset) {
      saved->check_block_offset(parameter, offset);
    });
  }
  for (const WholeState::Moments& moments : state.moments())
    state.load(moments, [&] { std::ranges::for_each(slices_of(state, moments), read); });
  for (const Parameter& parameter : state.parameters().all()) read({parameter.name, parameter.master});
  state.parameters().refresh_values();
}

}  // namespace ringtune
