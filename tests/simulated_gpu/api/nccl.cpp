#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <set>

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/numbers.h"
#include "tests/simulated_gpu/model/ranks.h"
#include "tests/simulated_gpu/model/settings.h"

using namespace ringtune::simulated_gpu;

struct ncclComm {
  Ranks ranks;
  std::atomic<ncclResult_t> state = ncclSuccess;
};

namespace {

std::atomic<const char*> last_reason = "";

// The call itself has succeeded, and its kernel waits for good.
void break_down(ncclComm_t communicator, ncclResult_t error, const char* reason) {
  last_reason = reason;
  communicator->state = error;
  stop();
}

cudaDataType type_of(ncclDataType_t type) {
  if (type != ncclFloat32 && type != ncclBfloat16)
    fault("NCCL's type {} is not simulated", static_cast<int>(type));
  return type == ncclFloat32 ? CUDA_R_32F : CUDA_R_16BF;
}

// Unlike NCCL's, a collective returns only when all ranks have called it. `work` gives false when a rank has
// gone.
template <class Work>
ncclResult_t run_collective(ncclComm_t communicator, const char* name, Bytes buffer, ncclDataType_t type,
                            Stream stream, const Work& work) {
  const Bytes values = use_on_device(stream, buffer, Use::kWrite, "NCCL's buffer");
  trace("all_reduce", name, fmt::format(R"("bytes":{})", values.size()));
  if (suffers("nccl-error")) break_down(communicator, ncclSystemError, "The network card has failed.");
  if (!computes()) fill_with_zeros(values);
  if (has_stopped()) return ncclSuccess;

  const std::string own =
      fmt::format("{} on {} bytes of type {}", name, values.size(), static_cast<int>(type));
  const auto calls = communicator->ranks.gather_on_all(own);
  for (const std::string& other : calls.value_or(std::vector<std::string>())) {
    if (other != own) fault("this rank calls {}, and another {}", own, other);
  }
  if (!calls || (computes() && !work(values)))
    break_down(communicator, ncclRemoteError, "A peer has closed its connection.");
  return ncclSuccess;
}

// The whole buffer of a collective that works in place on shards.
Bytes with_own_shard(const Ranks& ranks, const void* all, const void* own, size_t shard_bytes) {
  const Bytes buffer = bytes_at(all, shard_bytes * ranks.size());
  if (ranks.shard_of(buffer, ranks.rank()).data() != own) fault("only collectives in place are simulated");
  return buffer;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call;
  *id = {};
  Ranks::listen().copy(id->internal, sizeof(id->internal) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  const Call call;
  *communicator = new ncclComm{{id.internal, rank, size}};
  const char* host = std::getenv("NCCL_HOSTID");
  const auto gpus =
      (*communicator)
          ->ranks.gather_on_all(fmt::format("{} {}", host ? host : host_name(), number_in_machine()));
  if (!gpus) return ncclRemoteError;
  if (std::set(gpus->begin(), gpus->end()).size() == gpus->size()) return ncclSuccess;
  last_reason = "Duplicate GPU detected";
  return ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* destination, size_t count, ncclDataType_t nccl_type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  if (operation != ncclSum || source != destination) fault("only sums in place are simulated");
  const cudaDataType type = type_of(nccl_type);
  return run_collective(communicator, "ncclAllReduce", bytes_at(destination, count * bytes_of(type)),
                        nccl_type, stream,
                        [&](Bytes values) { return communicator->ranks.sum(values, type); });
}

// The other ranks' shards become NaN, so that a use of them shows.
ncclResult_t ncclReduceScatter(const void* source, void* destination, size_t count, ncclDataType_t nccl_type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  if (operation != ncclSum) fault("only sums are simulated");
  const cudaDataType type = type_of(nccl_type);
  const Ranks& ranks = communicator->ranks;
  return run_collective(communicator, "ncclReduceScatter",
                        with_own_shard(ranks, source, destination, count * bytes_of(type)), nccl_type, stream,
                        [&](Bytes values) {
                          const bool is_summed = ranks.sum(values, type);
                          for (int rank = 0; rank < ranks.size(); ++rank) {
                            if (rank != ranks.rank())
                              std::ranges::fill(ranks.shard_of(values, rank), std::byte{0xFF});
                          }
                          return is_summed;
                        });
}

ncclResult_t ncclAllGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  if (type != ncclUint8) fault("only bytes are gathered");
  const Ranks& ranks = communicator->ranks;
  return run_collective(communicator, "ncclAllGather", with_own_shard(ranks, destination, source, count),
                        type, stream, [&](Bytes values) { return ranks.gather_shards(values); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  *state = communicator->state;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_reason; }
