#pragma once

#include <vector>

#include "core/batching/batch_sampler.h"
#include "core/batching/bins.h"
#include "core/layers/block_cost.h"
#include "core/tasks/task.h"

namespace ringtune {

// One step's rows, and which rank takes which.
struct GlobalBatch {
  int64_t step = 0;
  std::vector<int64_t> rows;  // the examples' places in the data
  std::vector<Example> examples;
  std::vector<Group> shares;       // by rank
  std::vector<double> multiplies;  // by rank, in the forward pass
  int64_t tokens = 0;
  double loss_denominator = 0;
};

// Splits each global batch between the ranks so that all have about the same work. Every rank works out the
// same split, without communicating.
class DistributedSampler {
 public:
  DistributedSampler(BatchSampler batches, const TaskData& data, const Task& task,
                     std::vector<BlockCost> blocks, int ranks)
      : batches_(std::move(batches)), data_(data), task_(task), blocks_(std::move(blocks)), ranks_(ranks) {}

  GlobalBatch batch_of(int64_t step);
  double epoch_after(int64_t step) const {
    return static_cast<double>(step) / static_cast<double>(batches_.steps_per_epoch());
  }

  // The mean rank's work as a share of the busiest one's, over the first steps. The rest is spent waiting.
  double balance();

 private:
  int64_t cost_of(const Example& example) const;

  BatchSampler batches_;
  const TaskData& data_;
  const Task& task_;
  std::vector<BlockCost> blocks_;
  int ranks_;
};

}  // namespace ringtune
