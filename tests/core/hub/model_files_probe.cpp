// model_files_probe NAME REVISION CACHE_DIR [find:FILE | require:FILE | weights]...
// Prints tab-separated lines: the commit, each file's path (empty when absent), each weight's file.
#include <fmt/core.h>

#include <string>
#include <vector>

#include "core/hub/model_files.h"
#include "core/hub/weight_files.h"
#include "core/support/error.h"
#include "tests/core/hub/probe.h"

namespace ringtune {
namespace {

void act(const ModelFiles& model, const std::string& action) {
  if (action == "weights") {
    for (const auto& file : open_weight_files(model)) {
      for (const auto& [name, tensor] : file->tensors())
        fmt::print("{}\t{}\n", name, file->path().filename().string());
    }
    return;
  }
  const std::string file = action.substr(action.find(':') + 1);
  const Path path = action.starts_with("find:") ? model.find(file).value_or("") : model.require(file);
  fmt::print("{}\t{}\n", file, path.string());
}

void run(const Arguments& arguments) {
  if (arguments.size() < 3) reject("usage: model_files_probe NAME REVISION CACHE_DIR [ACTION]...");
  const ModelFiles model(arguments[0], arguments[1], arguments[2]);
  fmt::print("commit\t{}\n", model.commit());
  for (size_t i = 3; i < arguments.size(); ++i) act(model, arguments[i]);
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) { return ringtune::run_probe(ringtune::run, {argv + 1, argv + argc}); }
