#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/support/activity.h"

namespace ringtune {

// Passes batches through three stages, with one batch in memory per thread. `read` fills a batch, or returns
// false at the end. Only `transform` runs in parallel, and `write` sees the batches in the order read.
// The failure of the earliest batch is rethrown, so that the outcome does not depend on timing.
template <class Batch>
void run_pipeline(int threads, const auto& read, const auto& transform, const auto& write) {
  std::mutex read_mutex;
  std::mutex write_mutex;
  std::condition_variable turn_changed;
  std::atomic<bool> done = false;
  int64_t next_ticket = 0;
  int64_t turn = 0;
  std::exception_ptr first_failure;

  const auto pass_one_batch = [&] {
    Batch batch;
    std::exception_ptr failure;
    std::unique_lock reading(read_mutex);
    const int64_t ticket = next_ticket++;
    bool filled = false;
    try {
      filled = !done && read(batch);
      if (!filled) done = true;
      reading.unlock();
      if (filled) transform(batch);
    } catch (...) {
      failure = std::current_exception();
      done = true;
      if (reading) reading.unlock();
    }

    std::unique_lock writing(write_mutex);
    turn_changed.wait(writing, [&] { return turn == ticket; });
    if (!first_failure) first_failure = failure;
    try {
      if (filled && !first_failure) write(batch);
    } catch (...) {
      first_failure = std::current_exception();
      done = true;
    }
    ++turn;
    activity::note_progress();
    turn_changed.notify_all();
  };
  const auto work = [&] {
    while (!done) pass_one_batch();
  };

  std::vector<std::jthread> helpers;
  for (int i = 1; i < threads; ++i) helpers.emplace_back(work);
  work();
  helpers.clear();
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace ringtune
