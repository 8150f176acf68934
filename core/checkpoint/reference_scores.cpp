#include "core/checkpoint/reference_scores.h"

#include "core/support/error.h"
#include "core/tensor_files/safetensors.h"

namespace ringtune {
namespace {

constexpr const char* kScoresFile = "reference_scores.safetensors";

void read_table(const SafetensorsFile& file, const std::string& name, ReferenceScores::Table& table) {
  const auto stored = file.tensors().find(name);
  if (stored == file.tensors().end() || stored->second.dtype != "F64" ||
      stored->second.shape != std::vector<int64_t>{std::ssize(table), 2})
    reject("{} has no scores for these {} rows. Resume from another checkpoint.", file.path().string(), name);
  file.read(stored->second, std::as_writable_bytes(std::span(table)), 0);
}

}  // namespace

void ReferenceScores::save(FolderWriter& writer) const {
  const std::array tensors{
      TensorToStore{"train", "F64", {std::ssize(train), 2}, std::as_bytes(std::span(train))},
      TensorToStore{"eval", "F64", {std::ssize(eval), 2}, std::as_bytes(std::span(eval))}};
  writer.add(kScoresFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kScoresFile, tensors, write);
  });
}

void ReferenceScores::load(const Path& checkpoint, bool has_same_eval_rows) {
  const SafetensorsFile file(checkpoint / kScoresFile);
  read_table(file, "train", train);
  if (has_same_eval_rows) read_table(file, "eval", eval);
}

void ReferenceScores::broadcast(Communicator& ranks) {
  for (Table* table : {&train, &eval}) ranks.broadcast_bytes(std::as_writable_bytes(std::span(*table)));
}

}  // namespace ringtune
