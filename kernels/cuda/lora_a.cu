#include "kernels/cuda/mma.cuh"

// Each lane moves eight neighbouring columns, an octet, which one byte of the mask covers. A product does not
// depend on the order of its columns, so octets go to the tensor cores as they lie, without shared memory.
namespace ringtune::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kOctet = 8;
// The columns that a warp of the backward kernels covers, with an octet for each quad.
constexpr int kStrip = kMmaSide * kOctet;
// The forward kernel takes many ranks at once, since each further group of them hashes the mask again.
constexpr int kForwardTiles = 8;

// The launch bound of blocks per multiprocessor. Only the aligned 16-bit forms have registers for two.
template <class T, bool IsAligned>
constexpr int kLeastBlocks = IsAligned && sizeof(T) == 2 ? 2 : 1;

template <class T>
using Octet = Vector<T, kOctet>;

__device__ __forceinline__ int warp_index() { return thread_index() / kWarpSize; }

// Clamps an index, so that a load stays in bounds. What comes of it is not stored, or is multiplied by zero.
template <class Index>
__device__ __forceinline__ Index at_most_last(Index index, Index count) {
  return index < count ? index : count - 1;
}

// From the row that begins at element `row_start`, with zeros past its end.
template <class T, bool IsAligned>
__device__ __forceinline__ Octet<T> load_octet(const void* matrix, int64_t row_start, int64_t column,
                                               int64_t width) {
  const T* start = static_cast<const T*>(matrix) + row_start;
  Octet<T> values{};
  if constexpr (IsAligned) {
    if (column < width) values = *reinterpret_cast<const Octet<T>*>(start + column);
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (column + i < width) values[i] = start[column + i];
    }
  }
  return values;
}

template <class T, bool IsAligned>
__device__ __forceinline__ void store_octet(void* matrix, int64_t row, int64_t column, int64_t width,
                                            const Floats<kOctet>& values) {
  if constexpr (IsAligned) {
    if (column < width) store_vector<T, kOctet>(matrix, row * width + column, values);
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (column + i < width) store(static_cast<T*>(matrix)[row * width + column + i], values[i]);
    }
  }
}

__device__ __forceinline__ uint8_t& mask_byte(const FusedAdapters& adapters, int adapter, int64_t token,
                                              int64_t column) {
  return reinterpret_cast<uint8_t*>(adapters.mask_of(adapter, token))[column / kOctet];
}

// Nothing survives outside the matrix.
__device__ __forceinline__ unsigned load_mask(const FusedAdapters& adapters, int adapter, int64_t token,
                                              int64_t column) {
  return token < adapters.tokens && column < adapters.width ? mask_byte(adapters, adapter, token, column) : 0;
}

__device__ __forceinline__ unsigned bit_of(int place) { return 1U << static_cast<unsigned>(place); }

__device__ __forceinline__ unsigned draw_mask(uint64_t key, int64_t column, float probability) {
  unsigned mask = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) mask |= survives_dropout(key, column + i, probability) ? bit_of(i) : 0;
  return mask;
}

template <class T>
__device__ __forceinline__ Octet<T> dropped(Octet<T> values, unsigned mask) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) values[i] = (mask & bit_of(i)) != 0 ? values[i] : T{};
  return values;
}

// Where this quad's octet lies in a strip. In this order, the lane at place p gets the sums of the
// octets p and p + 4, so that neighbouring lanes store neighbouring memory.
__device__ __forceinline__ int column_in_strip() {
  return (quad_index() / 2 + quad_index() % 2 * kQuadLanes) * kOctet;
}
__device__ __forceinline__ int column_of_sums(int second) {
  return (place_in_quad() + second * kQuadLanes) * kOctet;
}

RINGTUNE_HOST_DEVICE int rank_groups(const FusedAdapters& adapters, int ranks_at_once) {
  int most = 0;
  for (int adapter = 0; adapter < adapters.count; ++adapter) {
    const int rank = adapters.first_ranks[adapter + 1] - adapters.first_ranks[adapter];
    most = rank > most ? rank : most;
  }
  return (most + ranks_at_once - 1) / ranks_at_once;
}

// A block's adapter and ranks. Blocks that read the same tile of the input are neighbours, and share it in
// the cache.
struct Share {
  __device__ __forceinline__ Share(const FusedAdapters& adapters, int ranks_at_once) {
    const int groups = rank_groups(adapters, ranks_at_once);
    const auto block = static_cast<int>(block_index());
    adapter = block % adapters.count;
    group = block / adapters.count % groups;
    tile = block / adapters.count / groups;
    first_rank = adapters.first_ranks[adapter] + group * ranks_at_once;
    const int left = adapters.first_ranks[adapter + 1] - first_rank;
    ranks = left < ranks_at_once ? left : ranks_at_once;
  }

  int adapter;
  int group;
  int64_t tile;
  int first_rank;
  int ranks;  // none, if other adapters have more than this one
};

// Adds up the warps' sums, a tile of ranks at a time.
template <class T>
__device__ __forceinline__ void store_totals(const LoraAForward& op, const Share& share,
                                             const Vector<Floats<4>, kForwardTiles>& sums) {
  const FusedAdapters& adapters = op.adapters;
  __shared__ float warp_sums[kWarps][kMmaRows][kMmaSide];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
  for (int tile = 0; tile < kForwardTiles; ++tile) {
    if (tile * kMmaSide >= share.ranks) break;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      warp_sums[warp_index()][i / 2 * kMmaSide + quad_index()][2 * place_in_quad() + i % 2] = sums[tile][i];
    __syncthreads();
    const int row = thread_index() / kMmaSide;
    const int rank = tile * kMmaSide + thread_index() % kMmaSide;
    const int64_t token = share.tile * kMmaRows + row;
    if (row < kMmaRows && token < adapters.tokens && rank < share.ranks) {
      float total = 0;
      for (const auto& own : warp_sums) total += own[row][rank % kMmaSide];
      store(static_cast<T*>(op.reduced)[token * adapters.reduced_stride + share.first_rank + rank],
            total * adapters.boost());
    }
    __syncthreads();
  }
}

// A block takes 16 tokens, and its warps take turns along them.
template <class T, bool IsAligned>
__global__ void __launch_bounds__(kThreads, (kLeastBlocks<T, IsAligned>))
    lora_a_forward_kernel(const __grid_constant__ LoraAForward op) {
  const FusedAdapters& adapters = op.adapters;
  const Share share(adapters, kForwardTiles * kMmaSide);
  if (share.ranks <= 0) return;
  Vector<int64_t, 2> tokens;
  Vector<uint64_t, 2> keys;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    tokens[half] = at_most_last(share.tile * kMmaRows + (half * kMmaSide + quad_index()), adapters.tokens);
    keys[half] = derive_key(op.token_keys[tokens[half]], op.module_keys[share.adapter]);
  }

  Vector<Floats<4>, kForwardTiles> sums{};
  constexpr int64_t kTurn = int64_t{kQuadLanes} * kOctet;
  for (int64_t start = warp_index() * kTurn; start < adapters.width; start += kWarps * kTurn) {
    const int64_t column = start + column_of_sums(0);
    Vector<Octet<T>, 2> rows;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows[half] =
          load_octet<T, IsAligned>(op.input, tokens[half] * adapters.input_stride, column, adapters.width);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned mask = draw_mask(keys[half], column, adapters.probability);
      if (share.group == 0 && tokens[half] % kMmaRows == half * kMmaSide + quad_index())
        mask_byte(adapters, share.adapter, tokens[half], column) = static_cast<uint8_t>(mask);
      rows[half] = dropped(rows[half], mask);
    }
#pragma unroll
    for (int tile = 0; tile < kForwardTiles; ++tile) {
      if (tile * kMmaSide >= share.ranks) break;
      const int rank = share.first_rank + at_most_last(tile * kMmaSide + quad_index(), share.ranks);
      const Octet<T> a = load_octet<T, IsAligned>(op.a, rank * adapters.width, column, adapters.width);
#pragma unroll
      for (int i = 0; i < kOctet; i += 2)
        multiply_add<T>(sums[tile], {rows[0][i], rows[0][i + 1]}, {rows[1][i], rows[1][i + 1]},
                        {a[i], a[i + 1]});
    }
  }
  store_totals<T>(op, share, sums);
}

// A block takes a strip through one part's tokens, for 16 ranks. Its warps take turns down the strip.
template <class T, bool IsAligned>
__global__ void __launch_bounds__(kThreads, (kLeastBlocks<T, IsAligned>))
    lora_a_weight_gradient_parts_kernel(const __grid_constant__ LoraAWeightGradient op) {
  const FusedAdapters& adapters = op.adapters;
  const Share share(adapters, kMmaRows);
  if (share.ranks <= 0) return;
  const int64_t strips = divide_up(adapters.width, kStrip);
  const int64_t part = share.tile / strips;
  const int64_t strip = share.tile % strips * kStrip;
  const int64_t end = at_most_last((part + 1) * LoraAWeightGradient::kPartTokens, adapters.tokens + 1);
  const int64_t column = strip + column_in_strip();

  Vector<Floats<4>, kOctet> sums{};
  // Two turns' loads are in flight at once.
  constexpr int kTurns = 2;
  for (int64_t first = part * LoraAWeightGradient::kPartTokens + int64_t{warp_index()} * kTurns * kMmaSide;
       first < end; first += int64_t{kWarps} * kTurns * kMmaSide) {
    Vector<Octet<T>, 2 * kTurns> rows;
    Vector<unsigned, 2 * kTurns> masks;
    Vector<T, 2 * kTurns> upper;
    Vector<T, 2 * kTurns> lower;
#pragma unroll
    for (int i = 0; i < 2 * kTurns; ++i) {
      const int64_t token = first + (i / 2 * kMmaSide + 2 * place_in_quad() + i % 2);
      const int64_t row = at_most_last(token, adapters.tokens);
      const T* gradient =
          static_cast<const T*>(op.grad_reduced) + row * adapters.reduced_stride + share.first_rank;
      rows[i] = load_octet<T, IsAligned>(op.input, row * adapters.input_stride, column, adapters.width);
      masks[i] = load_mask(adapters, share.adapter, token, column);
      upper[i] = gradient[at_most_last(quad_index(), share.ranks)];
      lower[i] = gradient[at_most_last(quad_index() + kMmaSide, share.ranks)];
    }
#pragma unroll
    for (int i = 0; i < 2 * kTurns; i += 2) {
      const Octet<T> even = dropped(rows[i], masks[i]);
      const Octet<T> odd = dropped(rows[i + 1], masks[i + 1]);
#pragma unroll
      for (int j = 0; j < kOctet; ++j)
        multiply_add<T>(sums[j], {upper[i], upper[i + 1]}, {lower[i], lower[i + 1]}, {even[j], odd[j]});
    }
  }

  // The spare column spreads the rows over the banks.
  __shared__ float warp_sums[kWarps][kMmaRows][kStrip + 1];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
  for (int j = 0; j < kOctet; ++j) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      warp_sums[warp_index()][i / 2 * kMmaSide + quad_index()][column_of_sums(i % 2) + j] = sums[j][i];
  }
  __syncthreads();
  const int own = thread_index() % kStrip;
  if (strip + own >= adapters.width) return;
  for (int rank = thread_index() / kStrip; rank < share.ranks; rank += kThreads / kStrip) {
    float total = 0;
    for (const auto& of_warp : warp_sums) total += of_warp[rank][own];
    op.part_sums[(part * adapters.total_rank() + share.first_rank + rank) * adapters.width + strip + own] =
        total;
  }
}

__global__ void __launch_bounds__(kFlatThreads)
    lora_a_weight_gradient_total_kernel(const __grid_constant__ LoraAWeightGradient op) {
  const int64_t count = op.adapters.total_rank() * op.adapters.width;
  if (flat_index() >= count) return;
  float total = 0;
  for (int64_t part = 0; part < op.parts(); ++part) total += op.part_sums[part * count + flat_index()];
  op.grad_a[flat_index()] += total * op.adapters.boost();
}

// grad_reduced * A for one adapter, on this warp's 16 tokens and strip.
template <class T, bool IsAligned>
__device__ __forceinline__ Vector<Floats<4>, kOctet> expanded(const LoraAInputGradient& op, int adapter,
                                                              int64_t first_token, int64_t strip) {
  const FusedAdapters& adapters = op.adapters;
  const int end = adapters.first_ranks[adapter + 1];
  Vector<Floats<4>, kOctet> sums{};
#pragma unroll 2
  for (int first = adapters.first_ranks[adapter]; first < end; first += kMmaSide) {
    Vector<Pair<T>, 2> gradient{};
    Vector<Octet<T>, 2> a;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int rank = first + 2 * place_in_quad() + i;
      a[i] = load_octet<T, IsAligned>(op.a, at_most_last(rank, end) * adapters.width,
                                      strip + column_in_strip(), adapters.width);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int64_t token = at_most_last(first_token + (half * kMmaSide + quad_index()), adapters.tokens);
        if (rank < end)
          gradient[half][i] = static_cast<const T*>(op.grad_reduced)[token * adapters.reduced_stride + rank];
      }
    }
#pragma unroll
    for (int j = 0; j < kOctet; ++j) multiply_add<T>(sums[j], gradient[0], gradient[1], {a[0][j], a[1][j]});
  }
  return sums;
}

// A block takes a strip, and each of its warps 16 tokens.
template <class T, bool IsAligned>
__global__ void __launch_bounds__(kThreads, (kLeastBlocks<T, IsAligned>))
    lora_a_input_gradient_kernel(const __grid_constant__ LoraAInputGradient op) {
  const FusedAdapters& adapters = op.adapters;
  const int64_t strips = divide_up(adapters.width, kStrip);
  const int64_t strip = block_index() % strips * kStrip;
  const int64_t first_token = (block_index() / strips * kWarps + warp_index()) * kMmaRows;
  if (first_token >= adapters.tokens) return;
  // A lane has four octets, in the order of its sums.
  const auto token_of = [&](int i) { return first_token + (i / 2 * kMmaSide + quad_index()); };
  const auto column_of = [&](int i) { return strip + column_of_sums(i % 2); };

  Vector<Floats<kOctet>, 4> totals{};
  for (int adapter = 0; adapter < adapters.count; ++adapter) {
    Vector<unsigned, 4> masks;
#pragma unroll
    for (int i = 0; i < 4; ++i) masks[i] = load_mask(adapters, adapter, token_of(i), column_of(i));
    const Vector<Floats<4>, kOctet> sums = expanded<T, IsAligned>(op, adapter, first_token, strip);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kOctet; ++j) totals[i][j] += (masks[i] & bit_of(j)) != 0 ? sums[j][i] : 0;
    }
  }

  const float boost = adapters.boost();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (token_of(i) >= adapters.tokens) continue;
    const Octet<T> before = op.add_to_output
                                ? load_octet<T, IsAligned>(op.grad_input, token_of(i) * adapters.width,
                                                           column_of(i), adapters.width)
                                : Octet<T>{};
#pragma unroll
    for (int j = 0; j < kOctet; ++j) totals[i][j] = widen(before[j]) + totals[i][j] * boost;
    store_octet<T, IsAligned>(op.grad_input, token_of(i), column_of(i), adapters.width, totals[i]);
  }
}

// Calls `body.template operator()<T, IsAligned>()`.
template <class Body>
void with_octets(const FusedAdapters& adapters, std::initializer_list<const void*> arrays, const Body& body) {
  // A width that is not whole octets passes a length of 1, which selects the unaligned form.
  with_vectors(adapters.dtype, arrays, {adapters.width % kOctet == 0 ? adapters.input_stride : 1},
               [&]<class T, int N> { body.template operator()<T, N != 1>(); });
}

}  // namespace

void run(const LoraAForward& op, Stream stream) {
  const FusedAdapters& adapters = op.adapters;
  const int64_t blocks =
      divide_up(adapters.tokens, kMmaRows) * adapters.count * rank_groups(adapters, kForwardTiles * kMmaSide);
  with_octets(adapters, {op.input, op.a}, [&]<class T, bool IsAligned> {
    launch(lora_a_forward_kernel<T, IsAligned>, op, blocks, kThreads, stream);
  });
}

void run(const LoraAWeightGradient& op, Stream stream) {
  const FusedAdapters& adapters = op.adapters;
  const int64_t blocks =
      op.parts() * divide_up(adapters.width, kStrip) * adapters.count * rank_groups(adapters, kMmaRows);
  with_octets(adapters, {op.input}, [&]<class T, bool IsAligned> {
    launch(lora_a_weight_gradient_parts_kernel<T, IsAligned>, op, blocks, kThreads, stream);
  });
  launch(lora_a_weight_gradient_total_kernel, op,
         divide_up(adapters.total_rank() * adapters.width, kFlatThreads), kFlatThreads, stream);
}

void run(const LoraAInputGradient& op, Stream stream) {
  const FusedAdapters& adapters = op.adapters;
  const int64_t blocks =
      divide_up(adapters.tokens, int64_t{kWarps} * kMmaRows) * divide_up(adapters.width, kStrip);
  with_octets(adapters, {op.a, op.grad_input}, [&]<class T, bool IsAligned> {
    launch(lora_a_input_gradient_kernel<T, IsAligned>, op, blocks, kThreads, stream);
  });
}

}  // namespace ringtune::cuda
