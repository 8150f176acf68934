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

// Calls body(0) ... body(count - 1) on the OpenMP threads that LibTorch uses too, vectorised for this
// processor. Each call handles about `elements_each` elements. A thread that is free takes the next few
// calls, since calls differ in size, and on a shared machine cores differ in speed.
template <class Body>
void parallel_for(int64_t count, int64_t elements_each, const Body& body) {
  constexpr int64_t kElementsPerTurn = 16384;
  [[maybe_unused]] const int64_t turn = 1 + kElementsPerTurn / (elements_each + 1);
  auto* call = for_this_processor<Body>();
#pragma omp parallel for schedule(dynamic, turn) if (count > turn)
  for (int64_t index = 0; index < count; ++index) call(body, index);
}

}  // namespace ringtune::cpu
