#include "core/batching/distributed_sampler.h"

#include <algorithm>
#include <numeric>

namespace ringtune {

GlobalBatch DistributedSampler::batch_of(int64_t step) {
  GlobalBatch batch{.step = step, .rows = batches_.rows_of(step)};
  std::vector<int64_t> costs;
  for (const int64_t row : batch.rows) {
    const Example& example = batch.examples.emplace_back(task_.example_of(data_.row(row)));
    batch.loss_denominator += task_.loss_denominator(example);
    batch.tokens += example.tokens();
    costs.push_back(cost_of(example));
  }
  // Packing may cut off a piece of a prompt, and a step may have only such pieces.
  if (batch.loss_denominator == 0) batch.loss_denominator = 1;
  batch.shares = split_evenly(costs, ranks_);
  for (const Group& share : batch.shares) {
    double& total = batch.multiplies.emplace_back();
    for (const size_t index : share) total += static_cast<double>(costs[index]);
  }
  return batch;
}

double DistributedSampler::balance() {
  constexpr int64_t kEnoughRows = 20'000;
  const int64_t steps =
      std::min(batches_.total_steps(), divide_up(kEnoughRows, batches_.most_rows_in_a_step()));
  double all = 0;
  double busiest = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    const std::vector<double> multiplies = batch_of(step).multiplies;
    all += std::reduce(multiplies.begin(), multiplies.end());
    busiest += std::ranges::max(multiplies);
  }
  return all / ranks_ / busiest;
}

// Counts in integers, so that ranks on different processors cannot round their way to different splits.
int64_t DistributedSampler::cost_of(const Example& example) const {
  int64_t multiplies = std::ssize(example.targets) * task_.scores_per_target() * blocks_.back().width;
  for (const BlockCost& block : blocks_) {
    const int64_t length = std::ssize(example.sequences[block.stream]);
    multiplies += length * (block.multiplies() + length * block.multiplies_per_key()) +
                  std::ssize(example.sequences.front()) * block.source.multiplies;
  }
  return multiplies;
}

}  // namespace ringtune
