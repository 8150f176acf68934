#include "core/tensor_files/model_writer.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "core/support/error.h"
#include "core/support/json.h"
#include "core/tensor_files/safetensors_header.h"

namespace ringtune {
namespace {

constexpr const char* kSingleFile = "model.safetensors";

struct Shard {
  std::string file{};
  size_t first = 0;
  size_t count = 0;
  int64_t bytes = 0;
};

// A tensor that exceeds the limit gets a shard to itself.
std::vector<Shard> plan_shards(const Path& folder, std::span<const PlannedTensor> tensors,
                               int64_t max_bytes) {
  std::vector<Shard> shards(1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t bytes = planned_bytes(folder, tensors[i]);
    if (shards.back().count > 0 && bytes > max_bytes - shards.back().bytes) shards.push_back({.first = i});
    ++shards.back().count;
    shards.back().bytes += bytes;
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].file = shards.size() == 1
                         ? kSingleFile
                         : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
  }
  return shards;
}

std::string format_index(const Path& folder, std::span<const PlannedTensor> tensors,
                         const std::vector<Shard>& shards) {
  Json weight_map = Json::object();
  int64_t parameters = 0;
  int64_t bytes = 0;
  for (const Shard& shard : shards) {
    bytes += shard.bytes;
    for (const PlannedTensor& tensor : tensors.subspan(shard.first, shard.count)) {
      if (weight_map.contains(tensor.name))
        fail("cannot write {}: the name \"{}\" is taken.", folder.string(), tensor.name);
      weight_map[tensor.name] = shard.file;
      parameters += std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
    }
  }
  const Json index = {{"metadata", {{"total_parameters", parameters}, {"total_size", bytes}}},
                      {"weight_map", weight_map}};
  return index.dump(2) + "\n";
}

}  // namespace

bool is_model_weights_file(std::string name) {
  if (name == kSingleFile || name == kShardIndexFile) return true;
  std::ranges::replace_if(name, [](char c) { return c >= '0' && c <= '9'; }, '0');
  return name == "model-00000-of-00000.safetensors";
}

void write_model_weights(FolderWriter& writer, std::span<const PlannedTensor> tensors,
                         int64_t max_shard_bytes,
                         const std::function<std::span<const std::byte>(size_t)>& bytes_of) {
  const Path& folder = writer.folder();
  const std::vector<Shard> shards = plan_shards(folder, tensors, max_shard_bytes);
  const std::string index = format_index(folder, tensors, shards);
  for (const Shard& shard : shards) {
    writer.add(shard.file, [&](const FolderWriter::Write& write) {
      stream_safetensors(
          folder / shard.file, tensors.subspan(shard.first, shard.count),
          [&](size_t i) { return bytes_of(shard.first + i); }, write);
    });
  }
  if (shards.size() > 1) writer.add_text(kShardIndexFile, index);
}

}  // namespace ringtune
