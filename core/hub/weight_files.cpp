#include "core/hub/weight_files.h"

#include <array>
#include <map>

#include "core/hub/names.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/tensor_files/torch_file.h"

namespace ringtune {
namespace {

using WeightFiles = std::vector<std::unique_ptr<TensorFile>>;

// The weight files, in order of preference. A sharded model has an index in the file's place.
constexpr std::array kModelFiles = {"model.safetensors", "pytorch_model.bin"};
constexpr std::array kAdapterFiles = {"adapter_model.safetensors", "adapter_model.bin"};

std::unique_ptr<TensorFile> open_tensor_file(const Path& path) {
  if (path.extension() == ".bin") return std::make_unique<TorchFile>(path);
  return std::make_unique<SafetensorsFile>(path);
}

// The tensors that the index promises, by shard.
std::map<std::string, std::vector<std::string>> read_index(const Path& path) {
  const JsonFields index(path);
  const JsonFields weight_map = index.child("weight_map");
  if (weight_map.json().empty()) index.reject_value("weight_map", "an object that names each tensor's file");

  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& entry : weight_map.json().items()) {
    const auto shard = weight_map.require<std::string>(entry.key());
    if (!is_inner_path(shard)) weight_map.reject_value(entry.key(), "a file inside the model's folder");
    shards[shard].push_back(entry.key());
  }
  return shards;
}

void check_no_tensor_repeats(const WeightFiles& files) {
  std::map<std::string_view, const TensorFile*> owners;
  for (const auto& file : files) {
    for (const auto& [name, tensor] : file->tensors()) {
      const auto [owner, is_new] = owners.emplace(name, file.get());
      if (is_new) continue;
      reject(
          "tensor \"{}\" is in both {} and {}. The shards are from different saves: download or save the "
          "model again.",
          name, owner->second->path().string(), file->path().string());
    }
  }
}

WeightFiles open_whole(const Path& path) {
  WeightFiles files;
  files.push_back(open_tensor_file(path));
  return files;
}

WeightFiles open_shards(const ModelFiles& model, const Path& index) {
  WeightFiles files;
  for (const auto& [shard, names] : read_index(index)) {
    files.push_back(open_tensor_file(model.require(shard)));
    for (const std::string& name : names) {
      if (files.back()->tensors().contains(name)) continue;
      reject(
          "{} puts tensor \"{}\" in {}, which does not have it. The files are from different saves: download "
          "or save the model again.",
          index.string(), name, shard);
    }
  }
  check_no_tensor_repeats(files);
  return files;
}

}  // namespace

WeightFiles open_weight_files(const ModelFiles& model) {
  for (const std::string whole : kModelFiles) {
    // As in transformers, the single file wins over an index that an earlier save left behind.
    if (model.has(whole)) return open_whole(model.require(whole));
    const std::string index = whole + ".index.json";
    if (model.has(index)) return open_shards(model, model.require(index));
  }
  // Explains the absence, or tries harder to reach a Hub that did not answer.
  return open_whole(model.require(kModelFiles.front()));
}

std::unique_ptr<TensorFile> open_adapter_weights(const Path& folder) {
  for (const char* name : kAdapterFiles) {
    // Whatever is wrong with a file that is there, a broken link included, opening it tells.
    std::error_code ignored;
    if (std::filesystem::symlink_status(folder / name, ignored).type() !=
        std::filesystem::file_type::not_found) {
      return open_tensor_file(folder / name);
    }
  }
  reject(
      "the folder {} has no {} and no {}. Check that it is the adapter's own folder, and that all of it was "
      "copied.",
      folder.string(), kAdapterFiles[0], kAdapterFiles[1]);
}

}  // namespace ringtune
