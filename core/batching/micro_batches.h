#pragma once

#include <algorithm>

#include "core/batching/bins.h"
#include "core/memory/plan.h"
#include "core/tasks/example.h"

namespace ringtune {

using MicroBatch = std::vector<const Example*>;

// Splits the examples into micro-batches of the plan's size. A longer example gets its own.
inline std::vector<MicroBatch> micro_batches(std::span<const Example* const> examples, const Plan& plan,
                                             AttentionKernel kernel) {
  std::vector<int64_t> sizes(examples.size());
  std::ranges::transform(examples, sizes.begin(), &Example::tokens);
  const auto most_rows = [&](int64_t longest) { return plan.most_rows(kernel, longest); };
  const int64_t capacity = std::min(plan.micro_batch_tokens, plan.planned_tokens);

  std::vector<MicroBatch> batches;
  for (const Group& group : fill_bins(sizes, capacity, most_rows)) {
    MicroBatch& batch = batches.emplace_back();
    for (const size_t index : group) batch.push_back(examples[index]);
  }
  return batches;
}

inline MicroBatch addresses_of(std::span<const Example> examples) {
  MicroBatch addresses;
  for (const Example& example : examples) addresses.push_back(&example);
  return addresses;
}

}  // namespace ringtune
