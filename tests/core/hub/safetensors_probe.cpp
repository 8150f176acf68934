// safetensors_probe check FILE...               a line per file: "ok", or the exit status and the message
// safetensors_probe copy FROM TO                reads every tensor in two parts, and writes them all
// safetensors_probe read FILE NAME SKIP COUNT   prints a part of a tensor
// safetensors_probe write FILE [NAME DTYPE LENGTH TEXT]...   writes one-dimensional tensors
#include <fmt/core.h>

#include <deque>
#include <string>
#include <vector>

#include "core/support/error.h"
#include "core/tensor_files/safetensors.h"
#include "tests/core/hub/probe.h"

namespace ringtune {
namespace {

void write_safetensors(const Path& path, std::span<const TensorToStore> tensors) {
  AtomicFile file(path);
  stream_safetensors(path, tensors, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

void copy_tensors(const Arguments& arguments) {
  const SafetensorsFile source(arguments.at(0));
  std::deque<std::vector<std::byte>> buffers;
  std::vector<TensorToStore> tensors;
  for (const auto& [name, tensor] : source.tensors()) {
    const std::span<std::byte> bytes = buffers.emplace_back(tensor.bytes);
    const int64_t split = tensor.bytes / 3;
    source.read(tensor, bytes.first(split), 0);
    source.read(tensor, bytes.subspan(split), split);
    tensors.push_back({.name = name, .dtype = tensor.dtype, .shape = tensor.shape, .bytes = bytes});
  }
  write_safetensors(arguments.at(1), tensors);
}

void print_part(const Arguments& arguments) {
  const SafetensorsFile file(arguments.at(0));
  std::string part(std::stoul(arguments.at(3)), '\0');
  file.read(file.tensors().at(arguments.at(1)), std::as_writable_bytes(std::span(part)),
            std::stol(arguments.at(2)));
  fmt::print("{}", part);
}

void write_tensors(const Arguments& arguments) {
  std::vector<TensorToStore> tensors;
  for (size_t i = 1; i + 3 < arguments.size(); i += 4) {
    tensors.push_back({.name = arguments[i],
                       .dtype = arguments[i + 1],
                       .shape = {std::stol(arguments[i + 2])},
                       .bytes = std::as_bytes(std::span(arguments[i + 3]))});
  }
  write_safetensors(arguments.at(0), tensors);
}

void run(const Arguments& arguments) {
  if (arguments.empty()) reject("usage: safetensors_probe check|copy|read|write ...");
  const std::string& command = arguments.front();
  const Arguments rest(arguments.begin() + 1, arguments.end());
  if (command == "check") {
    print_verdicts(rest, [](const std::string& path) { const SafetensorsFile file(path); });
  } else if (command == "copy") {
    copy_tensors(rest);
  } else if (command == "read") {
    print_part(rest);
  } else if (command == "write") {
    write_tensors(rest);
  } else {
    reject("safetensors_probe has no command {}.", command);
  }
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) { return ringtune::run_probe(ringtune::run, {argv + 1, argv + argc}); }
