#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"
#include "tests/kernels/harness/conversions.h"
#include "tests/stand_in/controls.h"

// The stand-in itself: it runs sound kernels as CUDA would, and catches faulty ones.
namespace ringtune::cuda {
namespace {

using Numbers = std::vector<float>;

cudaError_t try_launch(void (*kernel)(float*), dim3 grid, dim3 block, float* data) {
  const cudaLaunchConfig_t config{grid, block, nullptr};
  return cudaLaunchKernelEx(&config, kernel, data);
}

// What the kernel leaves in an array that starts as 0, 1, 2 ... with an element per thread.
Numbers result_of(void (*kernel)(float*), unsigned blocks, unsigned threads) {
  Numbers data(size_t{blocks} * threads);
  std::iota(data.begin(), data.end(), 0.0F);
  EXPECT_EQ(try_launch(kernel, blocks, threads, data.data()), cudaSuccess);
  return data;
}

__global__ void count_visits(float* data) {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  atomicAdd(&data[block * blockDim.x * blockDim.y * blockDim.z + thread], 1.0F);
}

TEST(StandIn, RunsEachThreadOnce) {
  Numbers visits(24 * 105);
  ASSERT_EQ(try_launch(count_visits, {2, 3, 4}, {7, 5, 3}, visits.data()), cudaSuccess);
  EXPECT_EQ(visits, Numbers(24 * 105, 1));
}

TEST(StandIn, RefusesWhatCudaRefuses) {
  for (const dim3 grid : {dim3(0), dim3(1U << 31), dim3(1, 65536), dim3(1, 1, 65536)}) {
    EXPECT_EQ(try_launch(count_visits, grid, 1, nullptr), cudaErrorInvalidConfiguration);
  }
  for (const dim3 block : {dim3(0), dim3(1025), dim3(33, 32), dim3(1, 1, 65)}) {
    EXPECT_EQ(try_launch(count_visits, 1, block, nullptr), cudaErrorInvalidConfiguration);
  }
}

// The first element counts, and the others note when their thread came.
__global__ void take_tickets(float* data) {
  if (flat_index() > 0) data[flat_index()] = atomicAdd(data, 1.0F);
}

TEST(StandIn, ShufflesBlocksWarpsAndLanesByItsSeed) {
  const auto tickets = [](uint64_t seed, unsigned blocks, unsigned threads) {
    stand_in::seed_order(seed);
    return result_of(take_tickets, blocks, threads);
  };
  EXPECT_EQ(tickets(1, 4, 128), tickets(1, 4, 128));
  EXPECT_NE(tickets(1, 32, 1), tickets(2, 32, 1));
  EXPECT_NE(tickets(1, 1, 32), tickets(2, 1, 32));
  const Numbers warps = tickets(1, 1, 1024);
  EXPECT_FALSE(
      std::ranges::is_sorted(Numbers{warps[32], warps[64], warps[96], warps[128], warps[160], warps[192]}));
}

__global__ void shuffle_three_ways(float* data) {
  const float own = data[flat_index()];
  const unsigned own_half = threadIdx.x % 32 < 16 ? 0x0000FFFF : 0xFFFF0000;
  data[flat_index()] = __shfl_xor_sync(own_half, own, 5) + 100 * __shfl_down_sync(~0U, own, 3) +
                       10000 * __shfl_sync(~0U, own, 7);
}

TEST(StandIn, ShufflesWithinEachWarp) {
  const Numbers results = result_of(shuffle_three_ways, 1, 64);
  for (unsigned i = 0; i < 64; ++i) {
    EXPECT_EQ(results[i], (i ^ 5) + 100 * (i % 32 < 29 ? i + 3 : i) + 10000 * (i / 32 * 32 + 7)) << i;
  }
}

// Sums the block twice, with a barrier after each round's writes and one after its reads.
template <bool AfterWrites, bool AfterReads>
__global__ void sum_twice(float* data) {
  __shared__ std::array<float, 2> warp_sums;
  for (int round = 0; round < 2; ++round) {
    const float warp_sum = reduce_warp(data[flat_index()], Plus{});
    if (thread_index() % kWarpSize == 0) warp_sums[thread_index() / kWarpSize] = warp_sum;
    if (AfterWrites) __syncthreads();
    data[flat_index()] = warp_sums[0] + warp_sums[1];
    if (AfterReads) __syncthreads();
  }
}

TEST(StandIn, ShowsAMissingBarrierUnderEverySeed) {
  const Numbers right(64, 64 * (63 * 64 / 2.0F));
  for (uint64_t seed = 0; seed < 100; ++seed) {
    stand_in::seed_order(seed);
    ASSERT_EQ(result_of(sum_twice<true, true>, 1, 64), right);
    ASSERT_NE(result_of(sum_twice<false, true>, 1, 64), right);
    ASSERT_NE(result_of(sum_twice<true, false>, 1, 64), right);
  }
}

// Both reductions go through one shared array, which needs reduce_block's second barrier.
__global__ void reduce_twice(float* data) {
  data[flat_index()] = reduce_block(reduce_block(data[flat_index()], Plus{}), Plus{});
}

TEST(StandIn, BlockReductionsCanFollowEachOther) {
  EXPECT_EQ(result_of(reduce_twice, 1, 128), Numbers(128, 128 * (127 * 128 / 2.0F)));
}

TEST(StandIn, LaunchesFromAnyHostThread) {
  const Numbers expected = result_of(sum_twice<true, true>, 2, 64);
  std::thread([&] { EXPECT_EQ(result_of(sum_twice<true, true>, 2, 64), expected); }).join();
  EXPECT_EQ(result_of(sum_twice<true, true>, 2, 64), expected);
}

__global__ void read_before_writing(float* data) {
  __shared__ float remembered;
  data[flat_index()] = remembered;
  remembered = 1;
}

TEST(StandIn, NoBlockInheritsSharedMemory) {
  for (int launches = 0; launches < 2; ++launches) {
    for (const float seen : result_of(read_before_writing, 3, 1)) EXPECT_GT(seen, 1e38F);
  }
}

TEST(StandIn, Bfloat16Conversions) {
  check_conversions(
      DType::kBfloat16, [](uint16_t bits) { return __bfloat162float({bits}); },
      [](float value) { return __float2bfloat16_rn(value).bits; });
}

TEST(StandIn, Float16Conversions) {
  check_conversions(
      DType::kFloat16, [](uint16_t bits) { return __half2float({bits}); },
      [](float value) { return __float2half_rn(value).bits; });
}

__global__ void write_past_the_end(float* data) { data[flat_index() + 1] = 0; }

__global__ void read_before_the_start(float* data) { data[flat_index()] = data[flat_index() - 1]; }

TEST(StandInDeathTest, CatchesAccessesOutOfBounds) {
  EXPECT_DEATH(result_of(write_past_the_end, 2, 33), "heap-buffer-overflow.*WRITE of size 4");
  EXPECT_DEATH(result_of(read_before_the_start, 2, 33), "heap-buffer-overflow.*READ of size 4");
}

__global__ void reduce_all(float* data) { data[flat_index()] = reduce_block(data[flat_index()], Plus{}); }

TEST(StandInDeathTest, CatchesAnOverrunOfSharedMemory) {
  EXPECT_DEATH(result_of(reduce_all, 1, kMaxThreads + kWarpSize), "index 16 out of bounds");
}

__global__ void load_misaligned(float* data) { data[0] = load_vector<float, 4>(data, 2)[0]; }

__global__ void store_misaligned(float* data) { store_vector<__half, 8>(data, 4, {}); }

TEST(StandInDeathTest, CatchesMisalignedVectors) {
  EXPECT_DEATH(result_of(load_misaligned, 1, 32), "misaligned address.*16 byte alignment");
  EXPECT_DEATH(result_of(store_misaligned, 1, 32), "misaligned address.*16 byte alignment");
}

__global__ void return_before_barrier(float* data) {
  if (thread_index() == 40) return;
  __syncthreads();
  data[flat_index()] = 0;
}

__global__ void wait_at_two_barriers(float* data) {
  data[flat_index()] = 0;
  if (thread_index() < 32) {  // NOLINT(bugprone-branch-clone): the fault under test
    __syncthreads();
  } else {
    __syncthreads();
  }
}

TEST(StandInDeathTest, CatchesDivergentBarriers) {
  EXPECT_DEATH(result_of(return_before_barrier, 1, 64), "divergent barrier: a thread returned");
  EXPECT_DEATH(result_of(wait_at_two_barriers, 1, 64), "divergent barrier: threads wait at");
}

__global__ void shuffle_in_odd_lanes(float* data) {
  if (thread_index() % 2 == 1) data[flat_index()] = __shfl_xor_sync(~0U, 1.0F, 2);
  __syncthreads();
}

__global__ void shuffle_outside_the_mask(float* data) { data[flat_index()] = __shfl_sync(0xFFFF, 1.0F, 20); }

TEST(StandInDeathTest, CatchesShufflesThatCannotComplete) {
  EXPECT_DEATH(result_of(shuffle_in_odd_lanes, 1, 32), "deadlock");
  EXPECT_DEATH(result_of(reduce_all, 1, 48), "deadlock");  // half a warp
  EXPECT_DEATH(result_of(shuffle_outside_the_mask, 1, 16), "the mask lacks");
}

}  // namespace
}  // namespace ringtune::cuda
