#include <cfloat>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace ringtune::cuda {
namespace {

// A block per row and head. Its threads form teams within a warp. A team takes one slot at a time, and each
// member holds this many elements of the head.
constexpr int kShare = kLargestCachedHead / kWarpSize;
constexpr int kAttentionThreads = 256;

struct Team {
  int size = 1;
  int member;
  int number;
  int count;

  __device__ __forceinline__ explicit Team(int64_t head_size) {
    while (int64_t{size} * kShare < head_size) size *= 2;
    member = thread_index() % size;
    number = thread_index() / size;
    count = kAttentionThreads / size;
  }

  // Members take turns, a vector of N each, so that they read neighbouring memory.
  template <int N>
  __device__ __forceinline__ int column(int element) const {
    return (element / N * size + member) * N + element % N;
  }

  // This member's share of the head at `start`, with zeros past its end.
  template <class T, int N>
  __device__ __forceinline__ Floats<kShare> load(const void* array, int64_t start, int64_t head_size) const {
    Floats<kShare> share{};
#pragma unroll
    for (int first = 0; first < kShare; first += N) {
      if (column<N>(first) >= head_size) continue;
      const Floats<N> part = load_vector<T, N>(array, start + column<N>(first));
#pragma unroll
      for (int i = 0; i < N; ++i) share[first + i] = part[i];
    }
    return share;
  }

  __device__ __forceinline__ float dot(const Floats<kShare>& left, const Floats<kShare>& right) const {
    float total = 0;
#pragma unroll
    for (int i = 0; i < kShare; ++i) total += left[i] * right[i];
    return reduce_warp(total, Plus(), size);
  }
};

// The second launch bound, of blocks per multiprocessor, keeps ptxas from spilling registers to fit more.
template <class T, int N>
__global__ void __launch_bounds__(kAttentionThreads, N == 1 ? 1 : 2)
    cached_attention_kernel(CachedAttention op) {
  const Team team(op.head_size);
  const int64_t row = block_index() / op.heads;
  const int64_t head = block_index() % op.heads;
  const int64_t key_head = head / (op.heads / op.key_heads);
  const Floats<kShare> query =
      team.load<T, N>(op.query, row * op.query_stride + head * op.head_size, op.head_size);

  // Each team keeps a softmax of its own slots, which shrinks when a larger score appears.
  Floats<kShare> mixed{};
  float largest = -FLT_MAX;
  float total = 0;
  const int64_t end = op.offsets[row + 1];
  for (int64_t first = first_visible(op, row); first < end; first += team.count) {
    // A team past the end must still take part in its warp's shuffles.
    const bool has_slot = first + team.number < end;
    const int64_t slot = op.lists[has_slot ? first + team.number : first];
    const int64_t start = (slot * op.key_heads + key_head) * op.head_size;
    const Floats<kShare> key = team.load<T, N>(op.keys, start, op.head_size);
    const Floats<kShare> value = team.load<T, N>(op.values, start, op.head_size);
    const float score = op.score_of(team.dot(query, key)) + op.bias.at(head, first + team.number + 1 - end);
    if (!has_slot) continue;
    const float shrink = expf(fminf(largest - score, 0));
    largest = fmaxf(largest, score);
    const float odds = expf(score - largest);
    total = total * shrink + odds;
#pragma unroll
    for (int i = 0; i < kShare; ++i) mixed[i] = mixed[i] * shrink + odds * value[i];
  }

  __shared__ float team_results[kAttentionThreads * kShare];  // NOLINT(modernize-avoid-c-arrays)
  const int stride = team.size * kShare;
  const float weight = expf(largest - reduce_block(largest, Larger{}));
#pragma unroll
  for (int i = 0; i < kShare; ++i) team_results[team.number * stride + team.column<N>(i)] = mixed[i] * weight;
  // reduce_block's barriers also ensure that the shared array is complete.
  total = reduce_block(team.member == 0 ? total * weight : 0.0F, Plus{});
  for (int column = thread_index(); column < op.head_size; column += kAttentionThreads) {
    float result = 0;
    for (int other = 0; other < team.count; ++other) result += team_results[other * stride + column];
    store(static_cast<T*>(op.output)[block_index() * op.head_size + column], result / total);
  }
}

}  // namespace

void run(const CachedAttention& op, Stream stream) {
  check_head_size(op);
  with_vectors(op.dtype, {op.query, op.keys, op.values}, {op.query_stride, op.head_size},
               [&]<class T, int N> {
                 launch(cached_attention_kernel<T, N>, op, op.rows * op.heads, kAttentionThreads, stream);
               });
}

}  // namespace ringtune::cuda
