#pragma once

#include <library_types.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/simulated_gpu/model/order.h"

namespace ringtune::simulated_gpu {

// The processes of one NCCL communicator. Rank 0 does the sums, over Unix sockets, which reach across network
// namespaces.
class Ranks {
 public:
  // On rank 0. Returns the address for all to join.
  static std::string listen();
  // Waits for all ranks.
  Ranks(const std::string& address, int rank, int size);
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  // These give nothing, or false, when a rank has gone.
  std::optional<std::vector<std::string>> gather_on_all(const std::string& own) const;
  bool sum(Bytes values, cudaDataType type) const;
  // Each rank has its own of the equal shards, and gets the others.
  bool gather_shards(Bytes all) const;

  Bytes shard_of(Bytes all, int rank) const {
    return all.subspan(rank * (all.size() / size_), all.size() / size_);
  }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  int rank_;
  int size_;
  std::vector<int> sockets_;  // to all others on rank 0, in their order; elsewhere to rank 0
};

}  // namespace ringtune::simulated_gpu
