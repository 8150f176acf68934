#include "core/support/pipeline.h"

#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/support/helpers.h"

namespace ringtune {
namespace {

// Batch 3 is slow, so that later ones overtake it.
std::vector<int> pass_numbers(int first_failing) {
  int next = 0;
  std::vector<int> written;
  run_pipeline<int>(
      4, [&](int& batch) { return (batch = next++) < 50; },
      [&](const int& batch) {
        if (batch == 3) std::this_thread::sleep_for(std::chrono::milliseconds(30));
        if (batch >= first_failing) reject("batch {}", batch);
      },
      [&](const int& batch) { written.push_back(batch); });
  return written;
}

TEST(Pipeline, KeepsTheOrderOfResultsAndOfFailures) {
  std::vector<int> in_order(50);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_EQ(pass_numbers(50), in_order);
  EXPECT_EQ(rejection([] { pass_numbers(3); }), "batch 3");
}

}  // namespace
}  // namespace ringtune
