#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ringtune {

struct SlurmOptions {
  int64_t nodes = 1;
  std::optional<int64_t> gpus_per_node;
  std::string gpu;  // a card's key
  std::optional<int64_t> cpus_per_task;
  std::string partition;
  std::string account;
  std::string time;
  std::string job_name;
  std::vector<std::string> sbatch_args;
  std::string setup;
  bool dry_run = false;
};

}  // namespace ringtune
