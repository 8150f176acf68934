#pragma once

#include <string>
#include <vector>

#include "core/options/device_options.h"
#include "core/options/slurm_options.h"

namespace ringtune {

// Rejects an nproc that contradicts gpus_per_node.
void check_nproc(const SlurmOptions& options, const DeviceOptions& devices);

// What a job asks of Slurm.
struct SlurmRequest {
  // Rejects options that contradict each other, or that would break the script.
  SlurmRequest(const SlurmOptions& options, const DeviceOptions& devices);

  // Asks for enough host memory for ranks that each keep so many bytes of tensors, unless the user has asked
  // for memory.
  void ask_for_memory(int64_t tensor_bytes);

  // Whether the flags hold this one, named without its dashes.
  bool has(std::string_view flag) const;

  int ranks = 0;
  bool on_gpus;
  std::vector<std::string> flags;  // sbatch's, each --name or --name=value, and each on one line

 private:
  int64_t ranks_per_node_;
  bool is_memory_settled_ = false;
};

}  // namespace ringtune
