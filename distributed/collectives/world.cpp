#include "distributed/collectives/world.h"

#include <c10/util/BFloat16.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "core/ranks/lone_rank.h"
#include "core/support/activity.h"

namespace ringtune {
namespace {

class LoneWorld final : public LoneRank<World> {
 public:
  void abort(ExitStatus status) override { std::_Exit(static_cast<int>(status)); }
};

void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("{} failed: {}. Another rank may have died; check the other nodes' logs.", call, text.data());
}

// Tells the watchdog that any delay is another rank's.
struct Waiting {
  Waiting() { activity::begin_wait(); }
  ~Waiting() { activity::end_wait(); }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
};

// A barrier that sleeps. MPI's collectives spin, which takes a whole core from the rank that is being waited
// for, so each starts with this. A sleep lasts a small share of the wait so far, and so hardly lengthens it.
void await_all_ranks() {
  using namespace std::chrono_literals;
  MPI_Request barrier = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, &barrier), "MPI_Ibarrier");
  const auto start = std::chrono::steady_clock::now();
  for (int is_done = 0;;) {
    check_mpi(MPI_Test(&barrier, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
    if (is_done != 0) return;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited > 200us) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 50, 1ms));
  }
}

Communicator::Position start_mpi() {
  const activity::PhaseScope phase(
      {"joining the other ranks",
       "A rank that no line \"Ready to join\" names is frozen or has not started: look at its node. If all "
       "are named, check that the nodes can reach each other."});
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided), "MPI_Init_thread");
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  Communicator::Position position;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &position.rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &position.size), "MPI_Comm_size");

  // The launchers' own local-rank variables disagree with each other, and some are wrong when nested.
  MPI_Comm node = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, position.rank, MPI_INFO_NULL, &node),
            "MPI_Comm_split_type");
  check_mpi(MPI_Comm_rank(node, &position.local_rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(node, &position.local_size), "MPI_Comm_size");
  position.node = position.rank;
  check_mpi(MPI_Bcast(&position.node, 1, MPI_INT, 0, node), "MPI_Bcast");
  check_mpi(MPI_Comm_free(&node), "MPI_Comm_free");
  return position;
}

// MPI has no such type. The signature is MPI_User_function's.
// NOLINTNEXTLINE(readability-non-const-parameter)
void add_bfloat16(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {
  for (int index = 0; index < *count; ++index)
    static_cast<c10::BFloat16*>(sums)[index] += static_cast<const c10::BFloat16*>(terms)[index];
}

// Calls collective(a piece's start, its count) for each piece, once all ranks are there.
template <class T, class Collective>
void in_pieces(std::span<T> values, const Collective& collective) {
  // MPI counts in ints, and allocates temporaries the size of a message.
  constexpr size_t kLargestMessage = 16'777'216;
  while (!values.empty()) {
    const size_t count = std::min(values.size(), kLargestMessage);
    const Waiting waiting;
    await_all_ranks();
    collective(values.data(), static_cast<int>(count));
    values = values.subspan(count);
  }
}

template <class T>
void reduce_in_pieces(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
  in_pieces(values, [&](T* piece, int count) {
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, piece, count, type, operation, MPI_COMM_WORLD), "MPI_Allreduce");
  });
}

class MpiWorld final : public World {
 public:
  MpiWorld() : World(start_mpi()) {
    check_mpi(MPI_Op_create(add_bfloat16, /*commute=*/1, &bfloat16_sum_), "MPI_Op_create");
  }
  ~MpiWorld() override { MPI_Finalize(); }

  void all_reduce(std::span<float> values) override { reduce_in_pieces(values, MPI_FLOAT, MPI_SUM); }
  void all_reduce_bfloat16(std::span<uint16_t> values) override {
    reduce_in_pieces(values, MPI_UINT16_T, bfloat16_sum_);
  }

  // MPI's own forms of these two cannot take a shard in pieces, so each rank is the root for its shard.
  void reduce_scatter(std::span<float> values) override {
    for (int owner = 0; owner < size(); ++owner) {
      in_pieces(shard_of(values, owner), [&](float* piece, int count) {
        const bool is_own = owner == rank();
        check_mpi(MPI_Reduce(is_own ? MPI_IN_PLACE : piece, is_own ? piece : nullptr, count, MPI_FLOAT,
                             MPI_SUM, owner, MPI_COMM_WORLD),
                  "MPI_Reduce");
      });
    }
  }
  void all_gather_shards(std::span<std::byte> bytes) override {
    for (int owner = 0; owner < size(); ++owner) {
      in_pieces(shard_of(bytes, owner), [&](std::byte* piece, int count) {
        check_mpi(MPI_Bcast(piece, count, MPI_BYTE, owner, MPI_COMM_WORLD), "MPI_Bcast");
      });
    }
  }

  void broadcast_bytes(std::span<std::byte> bytes) override {
    const Waiting waiting;
    await_all_ranks();
    check_mpi(MPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, MPI_COMM_WORLD),
              "MPI_Bcast");
  }

  void all_gather_bytes(std::span<const std::byte> own, std::span<const int> lengths,
                        std::span<std::byte> all) override {
    const Waiting waiting;
    await_all_ranks();
    std::vector<int> starts(size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    check_mpi(MPI_Allgatherv(own.data(), lengths[rank()], MPI_BYTE, all.data(), lengths.data(), starts.data(),
                             MPI_BYTE, MPI_COMM_WORLD),
              "MPI_Allgatherv");
  }

  void barrier() override {
    const Waiting waiting;
    await_all_ranks();
  }

  void abort(ExitStatus status) override {
    MPI_Abort(MPI_COMM_WORLD, static_cast<int>(status));
    std::_Exit(static_cast<int>(status));
  }

 private:
  MPI_Op bfloat16_sum_ = MPI_OP_NULL;
};

}  // namespace

void configure_mpi() {
  // Open MPI 5 aborts a rank whose peer's socket closes. The watchdog needs a moment to name the one that
  // died first.
  if (const std::string version = mpi_version(); version.starts_with("Open MPI") && version >= "Open MPI v5")
    setenv("OMPI_MCA_opal_abort_delay", "3", /*overwrite=*/0);
}

std::unique_ptr<World> join_world(bool use_mpi) {
  if (use_mpi) return std::make_unique<MpiWorld>();
  return std::make_unique<LoneWorld>();
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

}  // namespace ringtune
