#include "distributed/collectives/nccl.h"

#include "build_info.h"
#include "core/support/error.h"

#if RINGTUNE_HAS_CUDA

#include <nccl.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "distributed/collectives/together.h"

namespace ringtune {
namespace {

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  fail("{} failed: {}. {} Run `ringtune doctor` with NCCL_DEBUG=INFO for the details.", call,
       ncclGetErrorString(status), ncclGetLastError(nullptr));
}

// A fault of the network comes after the call has returned, and leaves the GPU waiting for good. Only this
// thread learns of it, and what it throws ends the job through the program's terminate handler.
void watch_for_errors(const std::stop_token& stop, ncclComm_t communicator) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (ncclResult_t state = ncclSuccess;;
       check_nccl(ncclCommGetAsyncError(communicator, &state), "Asking NCCL")) {
    // Before the error too: a rank that dies breaks NCCL's links, and the watchdog can say which it was.
    std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
    if (stop.stop_requested()) return;
    check_nccl(state, "NCCL's all-reduce");
  }
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Communicator& world, cuda::Stream stream)
      : Communicator(world.position()), world_(world), stream_(stream) {
    require_same(world, "their NCCL version", nccl_version());
    ncclUniqueId id{};
    together(world, [&] {
      if (rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    });
    id = world.broadcast(id);
    check_nccl(ncclCommInitRank(&communicator_, size(), id, rank()), "ncclCommInitRank");
    watcher_ = std::jthread(watch_for_errors, communicator_);
  }

  ~NcclCommunicator() override {
    watcher_ = {};
    // Destroying waits for the other ranks, and after a failure they may never come. The process is ending.
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(communicator_);
  }

  void all_reduce(std::span<float> values) override { sum(values.data(), values.size(), ncclFloat32); }
  void all_reduce_bfloat16(std::span<uint16_t> values) override {
    sum(values.data(), values.size(), ncclBfloat16);
  }

  void reduce_scatter(std::span<float> values) override {
    const std::span own = shard_of(values, rank());
    check_nccl(ncclReduceScatter(values.data(), own.data(), own.size(), ncclFloat32, ncclSum, communicator_,
                                 stream_),
               "ncclReduceScatter");
  }
  void all_gather_shards(std::span<std::byte> bytes) override {
    const std::span own = shard_of(bytes, rank());
    check_nccl(ncclAllGather(own.data(), bytes.data(), own.size(), ncclUint8, communicator_, stream_),
               "ncclAllGather");
  }

  void broadcast_bytes(std::span<std::byte> bytes) override { world_.broadcast_bytes(bytes); }
  void all_gather_bytes(std::span<const std::byte> own, std::span<const int> lengths,
                        std::span<std::byte> all) override {
    world_.all_gather_bytes(own, lengths, all);
  }
  void barrier() override { world_.barrier(); }

 private:
  // On the compute stream, so it follows the backward pass and precedes the update without any event.
  void sum(void* values, size_t count, ncclDataType_t type) {
    check_nccl(ncclAllReduce(values, values, count, type, ncclSum, communicator_, stream_), "ncclAllReduce");
  }

  Communicator& world_;
  cuda::Stream stream_;
  ncclComm_t communicator_ = nullptr;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(Communicator& world, cuda::Stream stream) {
  return std::make_unique<NcclCommunicator>(world, stream);
}

void configure_nccl(int rank, bool ranks_share_gpu) {
  // Otherwise connections take their GPU memory at first use, after the plan has been made.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
  if (!ranks_share_gpu) return;
  // NCCL accepts one GPU twice when the ranks seem to be on different hosts.
  setenv("NCCL_HOSTID", fmt::format("ringtune-rank-{}", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

std::string nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace ringtune

#else

namespace ringtune {

std::unique_ptr<Communicator> connect_nccl(Communicator& /*world*/, cuda::Stream /*stream*/) {
  fail("this build has no NCCL, because {}.", build::kCpuOnlyBecause);
}

void configure_nccl(int /*rank*/, bool /*ranks_share_gpu*/) {}

std::string nccl_version() { return "none"; }

}  // namespace ringtune

#endif
