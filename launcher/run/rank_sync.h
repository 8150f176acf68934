#pragma once

#include "core/ranks/communicator.h"
#include "core/ranks/stragglers.h"
#include "core/report/header.h"

namespace ringtune {

// What all ranks do next. Signals and clocks differ from rank to rank, so they must agree on it.
struct Agreement {
  int stop_signal = 0;
  bool is_time_to_save = false;
  std::vector<double> share_seconds;  // by rank
};

// The ranks' one small exchange between steps. It also shows a straggler, of which it warns.
class RankSync {
 public:
  RankSync(Communicator& world, std::vector<RankFacts> ranks)
      : world_(world), ranks_(std::move(ranks)), stragglers_(world.size()) {}

  // Collective. Only rank 0's `is_time_to_save` counts.
  Agreement agree(ComputeTime own = {}, bool is_time_to_save = false);

 private:
  Communicator& world_;
  std::vector<RankFacts> ranks_;
  Stragglers stragglers_;
};

}  // namespace ringtune
