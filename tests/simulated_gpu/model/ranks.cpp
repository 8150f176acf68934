#include "tests/simulated_gpu/model/ranks.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>

#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/numbers.h"
#include "tests/simulated_gpu/model/settings.h"

namespace ringtune::simulated_gpu {
namespace {

constexpr size_t kLongestText = 256;

std::map<std::string, int>& listeners() {
  static auto* by_address = new std::map<std::string, int>;
  return *by_address;
}

int open_socket(const std::string& address, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un place{.sun_family = AF_UNIX};
  address.copy(place.sun_path, sizeof(place.sun_path) - 1);
  const int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (opened < 0 || attach(opened, reinterpret_cast<const sockaddr*>(&place), sizeof(place)) != 0)
    fault("NCCL's id names {}: {}", address, std::strerror(errno));
  return opened;
}

template <class Transfer>
bool transfer_all(Transfer transfer, int peer, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(peer, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

bool send_to(const std::vector<int>& peers, Bytes bytes) {
  return std::ranges::all_of(peers, [&](int peer) { return transfer_all(send, peer, bytes); });
}

bool receive_from(int peer, Bytes bytes) { return transfer_all(recv, peer, bytes); }

}  // namespace

std::string Ranks::listen() {
  const std::string address = fmt::format("{}/nccl-{}-{}", settings().folder, getpid(), listeners().size());
  ::listen(listeners()[address] = open_socket(address, bind), SOMAXCONN);
  return address;
}

Ranks::Ranks(const std::string& address, int rank, int size) : rank_(rank), size_(size) {
  if (rank > 0) {
    sockets_ = {open_socket(address, connect)};
    send_to(sockets_, bytes_at(&rank, sizeof(rank)));
    return;
  }
  if (!listeners().contains(address)) fault("rank 0 did not make NCCL's id");
  sockets_.resize(size - 1);
  for (int joined = 1; joined < size; ++joined) {
    const auto peer =
        static_cast<int>(TEMP_FAILURE_RETRY(accept4(listeners()[address], nullptr, nullptr, SOCK_CLOEXEC)));
    int its_rank = 0;
    receive_from(peer, bytes_at(&its_rank, sizeof(its_rank)));
    sockets_.at(its_rank - 1) = peer;
  }
}

Ranks::~Ranks() { std::ranges::for_each(sockets_, close); }

std::optional<std::vector<std::string>> Ranks::gather_on_all(const std::string& own) const {
  std::vector<char> texts(size_ * kLongestText);
  const auto text_of = [&](int rank) { return &texts[rank * kLongestText]; };
  const Bytes all = bytes_at(texts.data(), texts.size());
  own.copy(text_of(rank_), kLongestText - 1);
  if (!gather_shards(all)) return {};
  std::vector<std::string> gathered(size_);
  for (int rank = 0; rank < size_; ++rank) gathered[rank] = text_of(rank);
  return gathered;
}

bool Ranks::gather_shards(Bytes all) const {
  if (rank_ > 0) return send_to(sockets_, shard_of(all, rank_)) && receive_from(sockets_[0], all);
  for (int rank = 1; rank < size_; ++rank) {
    if (!receive_from(sockets_[rank - 1], shard_of(all, rank))) return false;
  }
  return send_to(sockets_, all);
}

// Each partial sum is rounded, as in a ring.
bool Ranks::sum(Bytes values, cudaDataType type) const {
  if (rank_ > 0) return send_to(sockets_, values) && receive_from(sockets_[0], values);
  std::vector<std::byte> theirs(values.size());
  const int64_t count = std::ssize(values) / bytes_of(type);
  for (const int peer : sockets_) {
    if (!receive_from(peer, theirs)) return false;
    for (int64_t i = 0; i < count; ++i)
      store(values.data(), type, i, load(values.data(), type, i) + load(theirs.data(), type, i));
  }
  return send_to(sockets_, values);
}

}  // namespace ringtune::simulated_gpu
