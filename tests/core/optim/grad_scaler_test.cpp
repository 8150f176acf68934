#include "core/optim/grad_scaler.h"

#include <gtest/gtest.h>

namespace ringtune {
namespace {

TEST(GradScaler, DoublesAfterALongCleanRunAndStopsAtOne) {
  GradScaler scale(true);
  for (int step = 0; step < 1999; ++step) scale.note_success();
  EXPECT_TRUE(scale.back_off());
  for (int step = 0; step < 1999; ++step) scale.note_success();
  EXPECT_EQ(scale.value(), 32768);
  scale.note_success();
  EXPECT_EQ(scale.value(), 65536);
  for (int halving = 0; halving < 16; ++halving) EXPECT_TRUE(scale.back_off());
  EXPECT_FALSE(scale.back_off());
  EXPECT_FALSE(GradScaler(false).back_off());
}

}  // namespace
}  // namespace ringtune
