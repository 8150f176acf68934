#pragma once

#include <cstdint>
#include <functional>

// CUDA's execution model on one host thread: what include/cuda_runtime.h is built on. A kernel that breaks
// the model's rules aborts the program with the reason.
namespace ringtune::stand_in {

inline constexpr unsigned kLanes = 32;

struct Triple {
  unsigned x;
  unsigned y;
  unsigned z;
};

// The position of the thread that is running.
struct Position {
  Triple thread;
  Triple block;
  Triple block_size;
  Triple grid_size;
  unsigned lane;
};
extern Position position;

struct SourceLine {
  const char* file;
  int line;
};

bool is_within_limits(Triple grid_size, Triple block_size);

// Calls `body` once per thread. `kernel` is the address of the function that it calls.
void run_grid(const void* kernel, Triple grid_size, Triple block_size, const std::function<void()>& body);

void wait_for_block(SourceLine barrier);

// Waits for the lanes in `mask`, and returns what `source_lane` offered.
uint64_t exchange_in_warp(unsigned mask, uint64_t offer, unsigned source_lane);

}  // namespace ringtune::stand_in
