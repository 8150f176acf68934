#include <cmath>

#include "kernels/cpu/numbers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/ops/ops.h"

namespace ringtune::cpu {
namespace {

// Calls take(i, rotated value i) for a head whose values are value(i). A direction of -1 rotates back.
template <class Value, class Take>
void rotate(const RopeHeads& heads, int64_t token, float direction, const Value& value, const Take& take) {
  const int half = heads.rotary_size / 2;
  const float* cos = heads.cos + token * half;
  const float* sin = heads.sin + token * half;
#pragma omp simd
  for (int i = 0; i < half; ++i) {
    const float first = value(i);
    const float second = value(i + half);
    take(i, first * cos[i] - second * sin[i] * direction);
    take(i + half, second * cos[i] + first * sin[i] * direction);
  }
#pragma omp simd
  for (int i = heads.rotary_size; i < heads.head_size; ++i) take(i, value(i));
}

template <class T>
void normed_head_backward(const RopeBackward& op, int64_t token, int head) {
  const RopeHeads& heads = op.heads;
  const T* gain = static_cast<const T*>(heads.gain_of(head));
  T* fused = static_cast<T*>(op.fused) + heads.start_of(token, head);
  T* gradient = op.gradient_of<T>(token, head);
  const float inverse_rms = heads.inverse_rms[token * heads.rotated_heads() + head];

  std::array<float, kLargestHead> unrotated;
  rotate(
      heads, token, -1, [=](int i) { return widen(gradient[i]); },
      [&](int i, float value) { unrotated[i] = value; });
  const auto normed = [=](int64_t i) { return widen(fused[i]) * inverse_rms; };
  const auto grad_normed = [&](int64_t i) { return unrotated[i] * (widen(gain[i]) + heads.gain_offset); };
  const float projection = sum(heads.head_size, [&](int64_t i) { return grad_normed(i) * normed(i); }) /
                           static_cast<float>(heads.head_size);
  if (op.leaves_gain_terms) {
    for (int i = 0; i < heads.head_size; ++i) store(gradient[i], unrotated[i] * normed(i));
  }
#pragma omp simd
  for (int i = 0; i < heads.head_size; ++i)
    store(fused[i], (grad_normed(i) - normed(i) * projection) * inverse_rms);
}

}  // namespace

void run(const RopeForward& op) {
  with_type(op.heads.dtype, [&]<class T> {
    parallel_for(op.heads.tokens, op.heads.start_of(1, 0), [op](int64_t token) {
      const RopeHeads& heads = op.heads;
      for (int head = 0; head < heads.rotated_heads(); ++head) {
        const T* input = static_cast<const T*>(op.fused) + heads.start_of(token, head);
        T* output = static_cast<T*>(op.output) + token * op.output_stride + heads.start_of(0, head);
        const auto plain = [=](int64_t i) { return widen(input[i]); };
        const auto take = [=](int i, float value) { store(output[i], value); };
        const T* gain = static_cast<const T*>(heads.gain_of(head));
        if (!gain) {
          rotate(heads, token, 1, plain, take);
          continue;
        }
        const float squares = sum(heads.head_size, [=](int64_t i) { return plain(i) * plain(i); });
        const float inverse_rms =
            1 / std::sqrt(squares / static_cast<float>(heads.head_size) + heads.epsilon);
        heads.inverse_rms[token * heads.rotated_heads() + head] = inverse_rms;
        rotate(
            heads, token, 1,
            [=](int i) {
              return round_to<T>((widen(gain[i]) + heads.gain_offset) * round_to<T>(plain(i) * inverse_rms));
            },
            take);
      }
    });
  });
}

void run(const RopeBackward& op) {
  with_type(op.heads.dtype, [&]<class T> {
    parallel_for(op.heads.tokens, op.heads.start_of(1, 0), [op](int64_t token) {
      const RopeHeads& heads = op.heads;
      for (int head = 0; head < heads.all_heads(); ++head) {
        const T* gradient = op.gradient_of<T>(token, head);
        T* fused = static_cast<T*>(op.fused) + heads.start_of(token, head);
        if (head >= heads.rotated_heads()) {
          std::copy_n(gradient, heads.head_size, fused);
        } else if (heads.gain_of(head)) {
          normed_head_backward<T>(op, token, head);
        } else {
          rotate(
              heads, token, -1, [=](int i) { return widen(gradient[i]); },
              [=](int i, float value) { store(fused[i], value); });
        }
      }
    });
  });
}

}  // namespace ringtune::cpu
