#include "core/batching/batch_sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/batching/bins.h"
#include "core/memory/plan.h"
#include "core/options/batch_options.h"
#include "kernels/attention.h"

namespace ringtune {
namespace {

int64_t any_number(int64_t /*largest*/) { return INT64_MAX; }

std::vector<int64_t> totals_of(const std::vector<Group>& groups, const std::vector<int64_t>& sizes) {
  std::vector<int64_t> totals;
  std::vector<int> uses(sizes.size());
  for (const Group& group : groups) {
    totals.push_back(0);
    for (const size_t item : group) {
      totals.back() += sizes[item];
      uses[item] += 1;
    }
  }
  EXPECT_THAT(uses, testing::Each(1));
  return totals;
}

TEST(Batches, SharesAreEvenAndBinsHoldTheirCapacity) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<int64_t> sizes(1 + random() % 40);
    std::ranges::generate(sizes, [&] { return 1 + random() % 100; });

    const size_t ranks = 1 + random() % 9;
    const std::vector<int64_t> shares = totals_of(split_evenly(sizes, ranks), sizes);
    ASSERT_EQ(shares.size(), ranks);
    EXPECT_LE(std::ranges::max(shares) - std::ranges::min(shares), std::ranges::max(sizes));

    const auto capacity = static_cast<int64_t>(1 + random() % 300);
    const std::vector<Group> bins = fill_bins(sizes, capacity, any_number);
    const std::vector<int64_t> loads = totals_of(bins, sizes);
    for (size_t bin = 0; bin < bins.size(); ++bin) {
      EXPECT_TRUE(bins[bin].size() == 1 || (!bins[bin].empty() && loads[bin] <= capacity)) << "seed " << seed;
    }
    EXPECT_LE(std::ssize(bins), 2 * std::reduce(sizes.begin(), sizes.end()) / capacity + 1);
  }
  EXPECT_TRUE(fill_bins({}, 8, any_number).empty());
}

TEST(Batches, ALongRowIsNotPackedWithSoManyShortOnesThatAttentionsWorkspaceGrows) {
  std::vector<int64_t> sizes(99, 60);
  sizes.push_back(2048);
  const auto bins_for = [&](AttentionKernel kernel) {
    return fill_bins(sizes, 8192, [&](int64_t longest) { return Plan{8192}.most_rows(kernel, longest); });
  };
  EXPECT_EQ(bins_for(AttentionKernel::kFlash).size(), 1);
  const std::vector<Group> bins = bins_for(AttentionKernel::kEfficient);
  EXPECT_THAT(totals_of(bins, sizes), testing::ElementsAre(2048 + 7 * 60, 92 * 60));
}

TEST(Batches, AnEpochHoldsEachRowOnceWhateverTheRanks) {
  BatchSampler alone({.per_device_train_batch_size = 6}, 20);
  BatchSampler three({.global_batch_size = global_batch_size_of(
                          {.per_device_train_batch_size = 1, .gradient_accumulation_steps = 2}, 3)},
                     20);
  ASSERT_EQ(alone.total_steps(), 12);
  std::vector<int> uses(20);
  for (int64_t step = 12; step >= 1; --step) {
    EXPECT_EQ(alone.rows_of(step), three.rows_of(step));
    for (const int64_t row : alone.rows_of(step)) uses[row] += 1;
    if (step % 4 == 1) {
      EXPECT_THAT(uses, testing::Each(3 - step / 4));
    }
  }
}

}  // namespace
}  // namespace ringtune
