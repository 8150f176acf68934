#include "core/memory/planner.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/memory/step_time.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr int kJobs = 25;

class RandomJobs {
 public:
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(derive_key(5, draws_++) % (most - least + 1));
  }
  bool coin() { return between(0, 1) == 1; }

  MemoryNeeds needs() {
    MemoryNeeds needs{.on_gpu = coin(), .trains = between(0, 4) > 0, .element_bytes = coin() ? 2 : 4};
    if (needs.on_gpu) needs.attention = coin() ? AttentionKernel::kFlash : AttentionKernel::kEfficient;
    const int64_t heads = between(1, 32);
    const int64_t width = 64 * heads;
    const bool has_decoder = coin();
    needs.blocks.assign(between(1, 3), {.width = width,
                                        .attention = {6 * width, width, 4 * width * width},
                                        .mlp = {12 * width, 4 * width, 12 * width * width},
                                        .mlp_inputs = width,
                                        .cached = 2 * width,
                                        .shape = {heads, heads, 64, coin()}});
    if (has_decoder) {
      needs.blocks.push_back(needs.blocks.back());
      needs.blocks.back().stream = 1;
      needs.blocks.back().source = {2 * width, width, 2 * width * width};
    }

    needs.stored_weight_bytes = between(1, 4000) * kMiB;
    needs.expanded_weight_bytes = between(1, 4) * needs.stored_weight_bytes;
    needs.are_stored_expanded = needs.expanded_weight_bytes == needs.stored_weight_bytes;
    needs.trained_values = between(1, 100) * kMiB;
    needs.optimizer_bytes = needs.trains ? 8 * needs.trained_values : 0;
    needs.optimizer_staging_bytes = std::min(needs.optimizer_bytes, 64 * kMiB);
    needs.scores_per_target = between(2, 150'000);
    const int64_t longest = between(2, coin() ? 500 : 9000);
    const int64_t rows = between(1, 64);
    needs.workload = {.longest_row = longest,
                      .longest_sequence = longest,
                      .mean_row = between(1, longest),
                      .most_rows = rows,
                      .most_tokens = rows * longest,
                      .least_second_share = has_decoder ? 0.1 : 0,
                      .most_second_share = has_decoder ? 0.5 : 0,
                      .new_tokens = 64,
                      .beams = between(0, 2)};
    return needs;
  }

 private:
  uint64_t draws_ = 0;
};

TEST(Planner, RespectsItsLimitsAndNeverLosesByMoreMemory) {
  RandomJobs random;
  for (int job = 0; job < kJobs; ++job) {
    SCOPED_TRACE(job);
    const MemoryNeeds needs = random.needs();
    const int64_t host = random.coin() ? 0 : random.between(1, 4000) * kMiB;
    const int64_t least = memory_use(needs, leanest_plan(needs, {}, host)).total();
    EXPECT_FALSE(choose_plan(needs, {}, {least - 1, host}));

    double fastest = INFINITY;
    for (int64_t limit = least; limit < 8 * least; limit += random.between(1, limit / 2)) {
      const Plan plan = choose_plan(needs, {}, {limit, host}).value_or(Plan{});
      ASSERT_GE(plan.planned_tokens, needs.workload.longest_row);
      EXPECT_TRUE(memory_use(needs, plan).fits({limit, host}));
      // Plans within half a percent count as equally fast.
      EXPECT_LE(step_time(needs, plan).total(), 1.005 * fastest);
      fastest = std::min(fastest, step_time(needs, plan).total());
    }
  }
}

TEST(Planner, OnTheCpuOnlyAnEncoderDecoderTakesMoreThan1024Tokens) {
  RandomJobs random;
  std::array<int64_t, 2> most_by_last_stream{};
  for (int job = 0; job < 4 * kJobs; ++job) {
    const MemoryNeeds needs = random.needs();
    if (needs.on_gpu || needs.workload.longest_row > 1024) continue;
    const Plan plan = choose_plan(needs, {}, {1000 * kGiB, 1000 * kGiB}).value_or(Plan{});
    int64_t& most = most_by_last_stream.at(needs.blocks.back().stream);
    most = std::max(most, plan.micro_batch_tokens);
  }
  EXPECT_EQ(most_by_last_stream[0], 1024);
  EXPECT_EQ(most_by_last_stream[1], 4096);
}

TEST(Planner, SpendsNothingThatBuysNoSpeed) {
  RandomJobs random;
  for (int job = 0; job < kJobs; ++job) {
    const MemoryNeeds needs = random.needs();
    const Plan plan = choose_plan(needs, {}, {1000 * kGiB, 1000 * kGiB}).value_or(Plan{});
    EXPECT_EQ(plan, choose_plan(needs, {}, {100'000 * kGiB, 1000 * kGiB}));
    EXPECT_LE(plan.planned_tokens, std::max<int64_t>(8192, needs.workload.longest_row));
    EXPECT_EQ(memory_use(needs, plan).host(), 0);
  }
}

TEST(Planner, PlansForWholeRows) {
  MemoryNeeds needs = RandomJobs().needs();
  needs.workload = {
      .longest_row = 256, .longest_sequence = 256, .mean_row = 256, .most_rows = 4, .most_tokens = 1024};
  EXPECT_EQ(leanest_plan(needs, {.micro_batch_tokens = 700}, 0).planned_tokens, 512);
  EXPECT_EQ(leanest_plan(needs, {.micro_batch_tokens = 768}, 0).planned_tokens, 512);
}

TEST(Planner, ShortRowsFillAMicroBatch) {
  MemoryNeeds needs = RandomJobs().needs();
  needs.on_gpu = needs.trains = true;
  needs.workload = {
      .longest_row = 40, .longest_sequence = 40, .mean_row = 12, .most_rows = 2048, .most_tokens = 30'000};
  for (const AttentionKernel kernel : {AttentionKernel::kFlash, AttentionKernel::kEfficient}) {
    needs.attention = kernel;
    const Plan plan = choose_plan(needs, {}, {1000 * kGiB, 0}).value_or(Plan{});
    EXPECT_GT(plan.planned_tokens, 4096);
    EXPECT_GE(plan.most_rows(kernel, 40) * 12, plan.planned_tokens);
  }
}

// 80 blocks of 400 MiB, on a card that holds about half of them.
MemoryNeeds large_model() {
  MemoryNeeds needs = RandomJobs().needs();
  needs.on_gpu = true;
  needs.attention = AttentionKernel::kFlash;
  needs.blocks.assign(80, needs.blocks.front());
  needs.stored_weight_bytes = 32'000 * kMiB;
  needs.expanded_weight_bytes = 4 * needs.stored_weight_bytes;
  needs.are_stored_expanded = false;
  for (int64_t bytes = 0; bytes <= needs.stored_weight_bytes; bytes += 400 * kMiB)
    needs.streamed.push_back({bytes, bytes, bytes});
  needs.workload = {.longest_row = 100,
                    .longest_sequence = 100,
                    .mean_row = 100,
                    .most_rows = 64,
                    .most_tokens = 6400,
                    .new_tokens = 1024,
                    .beams = 1};
  return needs;
}

TEST(Planner, StreamsMoreBlocksToGenerateForMoreRows) {
  MemoryNeeds needs = large_model();
  needs.trains = false;
  const MemoryLimits limits{20 * kGiB, 100 * kGiB};
  const Plan for_many = choose_plan(needs, {}, limits).value_or(Plan{});
  needs.workload.most_rows = 1;
  const Plan for_one = choose_plan(needs, {}, limits).value_or(Plan{});
  EXPECT_GT(for_many.generated_rows, 4 * for_one.generated_rows);
  EXPECT_GT(for_many.streamed_blocks, for_one.streamed_blocks);
  EXPECT_TRUE(memory_use(needs, for_many).fits(limits));
}

TEST(Planner, EveryRankOfANodePaysForItsStreamedBlocks) {
  MemoryNeeds needs = large_model();
  needs.node_ranks = 2;
  Plan plan = leanest_plan(needs, {.stream_weights = false}, 0);
  EXPECT_EQ(host_bytes_for_other_ranks(needs, plan, -1), 0);
  EXPECT_EQ(host_bytes_for_other_ranks(needs, plan, 30), 6000 * kMiB);
  plan.stream_weights = true;
  plan.streamed_blocks = 10;
  EXPECT_EQ(host_bytes_for_other_ranks(needs, plan, 30), 4000 * kMiB);
}

TEST(Planner, KeepsWhatTheUserFixed) {
  MemoryNeeds needs = RandomJobs().needs();
  needs.on_gpu = needs.trains = true;
  const Plan plan =
      choose_plan(needs, {77, 1, false, true, true, 33, 5}, {1000 * kGiB, 1000 * kGiB}).value_or(Plan{});
  EXPECT_EQ(plan, (Plan{77, plan.planned_tokens, 1, false, true, true, 33, 5, plan.generated_rows,
                        plan.attention_room}));
  EXPECT_FALSE(choose_plan(needs, {.offload_optimizer = true}, {1000 * kGiB, 0}));
}

TEST(Planner, LeanerPlansComeToAnEndAndLeaveTheOptimiserInPlace) {
  RandomJobs random;
  for (int job = 0; job < kJobs; ++job) {
    const MemoryNeeds needs = random.needs();
    Plan plan = choose_plan(needs, {}, {1000 * kGiB, 0}).value_or(Plan{});
    int tries = 0;
    while (const std::optional<Plan> leaner = leaner_plan(needs, plan, kGiB)) {
      ASSERT_LT(++tries, 30);
      EXPECT_LE(memory_use(needs, *leaner).total(), memory_use(needs, plan).total());
      EXPECT_LE(memory_use(needs, *leaner).host(), kGiB);
      EXPECT_FALSE(leaner->offload_optimizer);
      plan = *leaner;
    }
    const Plan leanest = leanest_plan(needs, {.offload_optimizer = false}, kGiB);
    EXPECT_LE(memory_use(needs, plan).total(), memory_use(needs, leanest).total()) << "it gave up early";
  }
}

TEST(Planner, MemoryGrowsLinearlyWithLength) {
  RandomJobs random;
  for (int job = 0; job < kJobs; ++job) {
    MemoryNeeds needs = random.needs();
    const auto passing = [&](int64_t length) {
      needs.workload.longest_row = needs.workload.longest_sequence = needs.workload.most_tokens = length;
      return memory_use(needs, leanest_plan(needs, {}, 0)).passing();
    };
    EXPECT_LE(passing(200'000), passing(20'000) * 101 / 10);
  }
}

}  // namespace
}  // namespace ringtune
