#include "distributed/placement/binding.h"

#include <algorithm>
#include <map>

#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {

std::vector<int> bind_gpus(std::span<const RankView> ranks) {
  std::vector<int> indices;
  std::map<std::pair<int, std::string>, size_t> owners;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const RankView& view = ranks[rank];
    const auto sees_the_same = [&](const RankView& other) {
      return other.node == view.node && other.gpus == view.gpus;
    };
    const int64_t turn = std::ranges::count_if(ranks.first(rank), sees_the_same);
    if (turn >= std::ssize(view.gpus)) {
      reject(
          "{} has {} for {}, and each rank needs one of its own. Start at most {} there, "
          "or show them more GPUs (CUDA_VISIBLE_DEVICES, or Slurm's --gpus-per-node).",
          view.host, count_of(std::ssize(view.gpus), "visible GPU"),
          count_of(std::ranges::count_if(ranks, sees_the_same), "rank"),
          count_of(std::ssize(view.gpus), "rank"));
    }
    const auto [owner, is_free] = owners.try_emplace({view.node, view.gpus[turn]}, rank);
    if (!is_free) {
      reject(
          "ranks {} and {} would share the GPU at {} on {}, which NCCL does not allow, even for MIG slices. "
          "Give the ranks the same CUDA_VISIBLE_DEVICES, or a different card each.",
          owner->second, rank, view.gpus[turn], view.host);
    }
    indices.push_back(static_cast<int>(turn));
  }
  return indices;
}

int share_of_cores(std::span<const RankView> ranks, size_t rank, std::optional<double> quota) {
  std::map<int, int> users;
  int local_ranks = 0;
  for (const RankView& other : ranks) {
    if (other.node != ranks[rank].node) continue;
    local_ranks += 1;
    for (const int cpu : other.cpus) users[cpu] += 1;
  }
  double cores = 0;
  for (const int cpu : ranks[rank].cpus) cores += 1.0 / users[cpu];
  if (quota) cores = std::min(cores, *quota / local_ranks);
  return std::max(1, static_cast<int>(cores + 1e-6));
}

}  // namespace ringtune
