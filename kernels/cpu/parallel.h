#pragma once

#include <cstdint>

#include "kernels/cpu/instruction_set.h"

namespace ringtune::cpu {

// `flatten` inlines the body and all that it calls, so it is compiled once for each instruction set. The
// body is taken by value: the compiler then knows that stores through its pointers cannot change its
// captures.
#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(Body body,
                                                                                     int64_t index) {
  body(index);
}
template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(Body body, int64_t index) {
  body(index);
}
#endif
template <class Body>
[[gnu::flatten]] void with_baseline(Body body, int64_t index) {
  body(index);
}

template <class Body>
auto* for_this_processor() {
#ifdef __x86_64__
  if (active_instruction_set() == InstructionSet::kAvx2) return with_avx2<Body>;
  if (active_instruction_set() == InstructionSet::kAvx512) return with_avx512<Body>;
#endif
  return with_baseline<Body>;
}

inline bool is_worth_threads(int64_t count, int64_t elements_each) {
  return count > 1 && count * elements_each >= 16384;
}

// Calls body(0) ... body(count - 1) on the OpenMP threads that LibTorch uses too, vectorised for this
// processor. Each call handles about `elements_each` elements.
template <class Body>
void parallel_for(int64_t count, [[maybe_unused]] int64_t elements_each, const Body& body) {
  auto* call = for_this_processor<Body>();
#pragma omp parallel for schedule(static) if (is_worth_threads(count, elements_each))
  for (int64_t index = 0; index < count; ++index) call(body, index);
}

// Like parallel_for, for calls that differ in size: a thread that is free takes the next.
template <class Body>
void parallel_for_uneven(int64_t count, [[maybe_unused]] int64_t elements_each, const Body& body) {
  auto* call = for_this_processor<Body>();
#pragma omp parallel for schedule(dynamic) if (is_worth_threads(count, elements_each))
  for (int64_t index = 0; index < count; ++index) call(body, index);
}

}  // namespace ringtune::cpu
