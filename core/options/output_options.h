#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ringtune {

enum class MergeFormat { kSafetensors, kGguf, kGgufAdapter };

struct OutputOptions {
  std::string output_dir = "trainer_output";
  bool overwrite_output_dir = false;
  std::string output_file;
  std::vector<std::string> runs;
  MergeFormat format = MergeFormat::kSafetensors;
  std::optional<int64_t> max_shard_size;  // bytes
  double logging_steps = 10;              // below 1: a share of all steps
  bool logging_first_step = false;
  std::vector<std::string> report_to;
  int64_t report_samples = 3;
  std::string run_name;
  std::string logging_dir;
  std::optional<int64_t> status_port;  // 0: any free one
  std::string status_host = "127.0.0.1";
  bool profile = false;  // print the time per kernel at the end
  bool json = false;     // machine-readable results on standard output
  bool push_to_hub = false;
  std::string hub_model_id;
  std::string hub_revision;
  bool hub_private_repo = true;

  bool reports_to(std::string_view tracker) const { return std::ranges::count(report_to, tracker) > 0; }

  // Where TensorBoard's event files go. Empty unless report_to asks for them.
  std::filesystem::path events_folder() const {
    if (!reports_to("tensorboard")) return {};
    return logging_dir.empty() ? std::filesystem::path(output_dir) / "runs"
                               : std::filesystem::path(logging_dir);
  }
};

}  // namespace ringtune
