#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// Which GPU and how many threads each rank takes: pure functions of what the ranks see.
namespace ringtune {

struct RankView {
  std::string host;
  int node = 0;
  // Bus addresses in CUDA's order; none for a rank on the CPU. The runtime has already applied
  // CUDA_VISIBLE_DEVICES and the job's control groups, so we never parse either.
  std::vector<std::string> gpus;
  std::vector<int> cpus;  // the affinity mask
};

// For each rank, an index into its own `gpus`. Ranks of a node that see the same GPUs take them in turn.
// Rejects too few GPUs, and two ranks on one.
std::vector<int> bind_gpus(std::span<const RankView> ranks);

// The rank's cores, each divided among the ranks that may run on it, within the node's `quota` of cores.
int share_of_cores(std::span<const RankView> ranks, size_t rank, std::optional<double> quota);

}  // namespace ringtune
