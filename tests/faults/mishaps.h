#pragma once

#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "core/support/activity.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "kernels/device.h"

namespace ringtune {

// MISHAP="RANK STEP KIND AMOUNT" befalls a rank (-1: every one) in that step's forward pass:
//   signal  it gets the signal of that number
//   stuck   it says so, and never goes on
//   paused  it stops, until it gets SIGCONT
//   error   it throws
//   slow    each op of the step takes that many milliseconds more
//   weary   so does one op in that step, and in every later one
template <class Base>
class WithMishap final : public Base {
 public:
  template <class... Args>
  explicit WithMishap(Args... args) : Base(args...) {
    int rank = 0;
    std::istringstream(environment("MISHAP").value_or("")) >> rank >> step_ >> kind_ >> amount_;
    if (rank >= 0 && rank != std::stoi(environment("OMPI_COMM_WORLD_RANK").value_or("0"))) kind_.clear();
  }

 protected:
  void dispatch(const Op& op) override {
    // Between steps, an evaluation counts as part of the next.
    if (std::holds_alternative<RopeForward>(op) && !std::exchange(has_begun_step_, true)) begin_step();
    if (has_begun_step_ && current_step_ == step_ && kind_ == "slow") rest(amount_);
    Base::dispatch(op);
    if (!std::holds_alternative<L2Norm>(op)) return;
    ++current_step_;
    has_begun_step_ = false;
  }

 private:
  static void rest(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

  void begin_step() const {
    if (current_step_ >= step_ && kind_ == "weary") rest(amount_);
    if (current_step_ != step_) return;
    if (kind_ == "error") fail("the device has fallen off the bus.");
    if (kind_ == "paused") raise(SIGSTOP);
    if (kind_ == "stuck") std::fputs("stuck\n", stderr);
    while (kind_ == "stuck") pause();
    if (kind_ != "signal") return;
    kill(getpid(), amount_);
    while (activity::stop_signal() == 0) rest(1);
  }

  int64_t step_ = 0;
  std::string kind_;
  int amount_ = 0;
  int64_t current_step_ = 1;
  bool has_begun_step_ = false;
};

}  // namespace ringtune
