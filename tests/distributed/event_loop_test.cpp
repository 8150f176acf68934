#include "distributed/watchdog/event_loop.h"

#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>

namespace ringtune {
namespace {

// The work that never ran is freed in the middle of the loop's destruction, and so sends the signal then.
[[noreturn]] void interrupt_a_loop_as_it_ends() {
  {
    EventLoop loop;
    loop.on_signals({SIGINT}, [](int) {});
    loop.post([sender = std::shared_ptr<void>(nullptr, [](void*) { std::raise(SIGINT); })] {});
  }
  std::_Exit(75);
}

TEST(EventLoopDeathTest, ASignalDuringItsEndLeavesTheExitStatusAlone) {
  EXPECT_EXIT(interrupt_a_loop_as_it_ends(), testing::ExitedWithCode(75), "");
}

}  // namespace
}  // namespace ringtune
