// weights_probe check FILE...                     reads PyTorch files whole. Each gives "ok", or its error
// weights_probe model FOLDER TO MAX_SHARD_BYTES   writes a model's weights anew, and prints each name in turn
// weights_probe adapter FOLDER TO                 the same for an adapter's, as one file
#include <fmt/core.h>

#include <limits>
#include <string>
#include <vector>

#include "core/hub/weight_files.h"
#include "core/support/error.h"
#include "core/tensor_files/model_writer.h"
#include "core/tensor_files/result_writer.h"
#include "core/tensor_files/torch_file.h"
#include "tests/core/hub/probe.h"

namespace ringtune {
namespace {

// In two parts, which may meet inside an element.
std::vector<std::byte> read_whole(const TensorFile& file, const StoredTensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes);
  const int64_t split = tensor.bytes * 3 / 7;
  file.read(tensor, std::span(bytes).first(split), 0);
  file.read(tensor, std::span(bytes).subspan(split), split);
  return bytes;
}

void read_torch_file(const std::string& path) {
  const TorchFile file(path);
  for (const auto& [name, tensor] : file.tensors()) read_whole(file, tensor);
}

void rewrite(std::span<const std::unique_ptr<TensorFile>> files, const Path& folder,
             int64_t max_shard_bytes) {
  std::vector<PlannedTensor> plan;
  std::vector<const TensorFile*> owners;
  int64_t total_bytes = 0;
  for (const auto& file : files) {
    for (const auto& [name, tensor] : file->tensors()) {
      plan.push_back({name, tensor.dtype, tensor.shape});
      owners.push_back(file.get());
      total_bytes += tensor.bytes;
    }
  }
  std::vector<std::byte> bytes;
  ResultWriter writer(folder, total_bytes);
  write_model_weights(writer, plan, max_shard_bytes, [&](size_t i) {
    fmt::print("{}\n", plan[i].name);
    bytes = read_whole(*owners[i], owners[i]->tensors().at(plan[i].name));
    return std::span<const std::byte>(bytes);
  });
  writer.publish(is_model_weights_file);
}

void run(const Arguments& arguments) {
  const std::string command = arguments.empty() ? "" : arguments[0];
  if (command == "check") {
    print_verdicts(std::span(arguments).subspan(1), read_torch_file);
  } else if (command == "model" && arguments.size() == 4) {
    rewrite(open_weight_files(ModelFiles(arguments[1], "", "")), arguments[2], std::stol(arguments[3]));
  } else if (command == "adapter" && arguments.size() == 3) {
    const std::unique_ptr<TensorFile> file = open_adapter_weights(arguments[1]);
    rewrite({&file, 1}, arguments[2], std::numeric_limits<int64_t>::max());
  } else {
    reject("usage: weights_probe check|model|adapter ...");
  }
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) { return ringtune::run_probe(ringtune::run, {argv + 1, argv + argc}); }
