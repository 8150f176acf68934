#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

// A block takes a token, and a few lanes of a warp take each of its heads.
namespace ringtune::cuda {
namespace {

template <int N>
RINGTUNE_HOST_DEVICE int lanes_per_head(const RopeHeads& heads) {
  int lanes = 1;
  while (lanes < kWarpSize && 2 * N * lanes < heads.head_size) lanes *= 2;
  return lanes;
}

// N dimensions of a head and the N that they rotate with. Past rotary_size, any 2 N dimensions.
template <class T, int N>
class Piece {
 public:
  __device__ __forceinline__ Piece(const RopeHeads& heads, int pair)
      : rotates_(pair < heads.rotary_size / 2),
        first_(rotates_ ? pair : 2 * pair),
        second_(first_ + (rotates_ ? heads.rotary_size / 2 : N)),
        has_second_(N > 1 || second_ < heads.head_size) {}

  __device__ __forceinline__ Floats<2 * N> load(const void* head) const {
    const Floats<N> firsts = load_vector<T, N>(head, first_);
    const Floats<N> seconds = has_second_ ? load_vector<T, N>(head, second_) : Floats<N>{};
    Floats<2 * N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = firsts[i];
      values[N + i] = seconds[i];
    }
    return values;
  }

  __device__ __forceinline__ Floats<2 * N> load_gains(const void* gain, float offset) const {
    Floats<2 * N> gains = load(gain);
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) gains[i] += offset;
    return gains;
  }

  __device__ __forceinline__ void save(void* head, const Floats<2 * N>& values) const {
    Floats<N> firsts;
    Floats<N> seconds;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      firsts[i] = values[i];
      seconds[i] = values[N + i];
    }
    store_vector<T, N>(head, first_, firsts);
    if (has_second_) store_vector<T, N>(head, second_, seconds);
  }

  // A direction of -1 rotates back.
  __device__ __forceinline__ void rotate(Floats<2 * N>& values, const RopeHeads& heads,
                                         float direction) const {
    if (!rotates_) return;
    const int64_t angle = block_index() * (heads.rotary_size / 2) + first_;
    const Floats<N> cos = load_vector<float, N>(heads.cos, angle);
    const Floats<N> sin = load_vector<float, N>(heads.sin, angle);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float rotated = values[i] * cos[i] - values[N + i] * sin[i] * direction;
      values[N + i] = values[N + i] * cos[i] + values[i] * sin[i] * direction;
      values[i] = rotated;
    }
  }

 private:
  bool rotates_;
  int first_;
  int second_;
  bool has_second_;
};

template <class T, int N, class Body>
__device__ __forceinline__ void for_own_pieces(const RopeHeads& heads, const Body& body) {
  const int lanes = lanes_per_head<N>(heads);
  for (int pair = thread_index() % lanes * N; 2 * pair < heads.head_size; pair += lanes * N)
    body(Piece<T, N>(heads, pair));
}

// Lanes past the last head are called too, since a warp shuffles together.
template <int N, class Body>
__device__ __forceinline__ void for_own_heads(const RopeHeads& heads, int count, const Body& body) {
  const int lanes = lanes_per_head<N>(heads);
  for (int first = 0; first < count; first += block_threads() / lanes) body(first + thread_index() / lanes);
}

template <int N>
__device__ __forceinline__ float mean_over_head(const RopeHeads& heads, float own_sum) {
  return reduce_warp(own_sum, Plus{}, lanes_per_head<N>(heads)) / static_cast<float>(heads.head_size);
}

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) rope_forward_kernel(RopeForward op) {
  const RopeHeads& heads = op.heads;
  for_own_heads<N>(heads, heads.rotated_heads(), [&](int head) {
    const auto input = [&] { return static_cast<const T*>(op.fused) + heads.start_of(block_index(), head); };
    const void* gain = heads.gain_of(head);
    float squares = 0;
    if (gain) {
      for_own_pieces<T, N>(heads, [&](const Piece<T, N>& piece) {
        const Floats<2 * N> values = piece.load(input());
#pragma unroll
        for (int i = 0; i < 2 * N; ++i) squares += values[i] * values[i];
      });
    }
    const float inverse_rms = heads.key_gain ? rsqrtf(mean_over_head<N>(heads, squares) + heads.epsilon) : 1;
    if (head >= heads.rotated_heads()) return;

    if (gain && thread_index() % lanes_per_head<N>(heads) == 0)
      heads.inverse_rms[block_index() * heads.rotated_heads() + head] = inverse_rms;
    for_own_pieces<T, N>(heads, [&](const Piece<T, N>& piece) {
      Floats<2 * N> values = piece.load(input());
      if (gain) {
        const Floats<2 * N> gains = piece.load_gains(gain, heads.gain_offset);
#pragma unroll
        for (int i = 0; i < 2 * N; ++i)
          values[i] = round_to<T>(gains[i] * round_to<T>(values[i] * inverse_rms));
      }
      piece.rotate(values, heads, 1);
      piece.save(static_cast<T*>(op.output) + block_index() * op.output_stride + heads.start_of(0, head),
                 values);
    });
  });
}

// Turns `gradient` into that of the norm's input. Returns this token's terms of the gains' gradient.
template <int N>
__device__ __forceinline__ Floats<N> back_through_norm(Floats<N>& gradient, const Floats<N>& input,
                                                       const Floats<N>& gains, float inverse_rms,
                                                       float projection) {
  Floats<N> terms;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float normed = input[i] * inverse_rms;
    terms[i] = gradient[i] * normed;
    gradient[i] = (gradient[i] * gains[i] - normed * projection) * inverse_rms;
  }
  return terms;
}

template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) rope_backward_kernel(RopeBackward op) {
  const RopeHeads& heads = op.heads;
  for_own_heads<N>(heads, heads.all_heads(), [&](int head) {
    const auto fused = [&] { return static_cast<T*>(op.fused) + heads.start_of(block_index(), head); };
    const auto unrotated = [&](const Piece<T, N>& piece) {
      Floats<2 * N> values = piece.load(op.gradient_of<T>(block_index(), head));
      if (head < heads.rotated_heads()) piece.rotate(values, heads, -1);
      return values;
    };
    const void* gain = heads.gain_of(head);
    const float inverse_rms = gain ? heads.inverse_rms[block_index() * heads.rotated_heads() + head] : 1;
    float products = 0;
    if (gain) {
      for_own_pieces<T, N>(heads, [&](const Piece<T, N>& piece) {
        const Floats<2 * N> gradient = unrotated(piece);
        const Floats<2 * N> input = piece.load(fused());
        const Floats<2 * N> gains = piece.load_gains(gain, heads.gain_offset);
#pragma unroll
        for (int i = 0; i < 2 * N; ++i) products += gradient[i] * gains[i] * (input[i] * inverse_rms);
      });
    }
    const float projection = heads.key_gain ? mean_over_head<N>(heads, products) : 0;
    if (head >= heads.all_heads()) return;

    for_own_pieces<T, N>(heads, [&](const Piece<T, N>& piece) {
      Floats<2 * N> gradient = unrotated(piece);
      if (gain) {
        const Floats<2 * N> terms =
            back_through_norm<2 * N>(gradient, piece.load(fused()), piece.load_gains(gain, heads.gain_offset),
                                     inverse_rms, projection);
        if (op.leaves_gain_terms) piece.save(op.gradient_of<T>(block_index(), head), terms);
      }
      piece.save(fused(), gradient);
    });
  });
}

// Small blocks keep more tokens in flight on a multiprocessor.
template <int N>
int threads_for_heads(const RopeHeads& heads, int count) {
  constexpr int kMostThreads = 128;
  return std::min(threads_for(int64_t{count} * lanes_per_head<N>(heads)), kMostThreads);
}

}  // namespace

void run(const RopeForward& op, Stream stream) {
  const RopeHeads& heads = op.heads;
  with_vectors(heads.dtype, {op.fused, op.output, heads.cos, heads.sin, heads.query_gain, heads.key_gain},
               {op.output_stride, heads.head_size, heads.head_size / 2, heads.rotary_size / 2},
               [&]<class T, int N> {
                 launch(rope_forward_kernel<T, N>, op, heads.tokens,
                        threads_for_heads<N>(heads, heads.rotated_heads()), stream);
               });
}

void run(const RopeBackward& op, Stream stream) {
  const RopeHeads& heads = op.heads;
  with_vectors(heads.dtype,
               {op.fused, op.grad_query, op.grad_key, op.grad_value, heads.cos, heads.sin, heads.query_gain,
                heads.key_gain},
               {heads.head_size, heads.head_size / 2, heads.rotary_size / 2}, [&]<class T, int N> {
                 launch(rope_backward_kernel<T, N>, op, heads.tokens,
                        threads_for_heads<N>(heads, heads.all_heads()), stream);
               });
}

}  // namespace ringtune::cuda
