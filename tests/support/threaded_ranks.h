#pragma once

#include <c10/util/BFloat16.h>

#include <barrier>
#include <cmath>
#include <functional>
#include <thread>

#include "core/ranks/communicator.h"

namespace ringtune {

// A rank that is a thread of this process.
class ThreadedRank final : public Communicator {
 public:
  // Runs `work` on each of `size` ranks, and waits for all.
  static void run(int size, const std::function<void(Communicator&)>& work) {
    Meeting meeting{std::barrier(size), std::vector<std::span<const std::byte>>(size)};
    std::vector<std::jthread> threads(size);
    for (int rank = 0; rank < size; ++rank) {
      threads[rank] = std::jthread([&, rank] {
        ThreadedRank own({rank, size, rank, size}, meeting);
        work(own);
      });
    }
  }

  void all_reduce(std::span<float> values) override { sum(values); }
  void all_reduce_bfloat16(std::span<uint16_t> values) override {
    sum(std::span(reinterpret_cast<c10::BFloat16*>(values.data()), values.size()));
  }
  void reduce_scatter(std::span<float> values) override {
    sum(values);
    for (int owner = 0; owner < size(); ++owner) {
      if (owner != rank()) std::ranges::fill(shard_of(values, owner), NAN);
    }
  }
  void all_gather_shards(std::span<std::byte> bytes) override {
    std::ranges::copy(all_gather_joined<std::byte>(shard_of(bytes, rank())), bytes.begin());
  }
  void broadcast_bytes(std::span<std::byte> bytes) override {
    const std::vector<std::byte> all = all_gather_joined<std::byte>(bytes);
    std::ranges::copy(std::span(all).first(bytes.size()), bytes.begin());
  }
  void barrier() override { meeting_.barrier.arrive_and_wait(); }

  // As in MPI, `lengths` decides where each rank's bytes go.
  void all_gather_bytes(std::span<const std::byte> own, std::span<const int> lengths,
                        std::span<std::byte> all) override {
    meeting_.offers[rank()] = own;
    barrier();
    for (int other = 0; other < size(); ++other) {
      std::ranges::copy(meeting_.offers[other], all.begin());
      all = all.subspan(lengths[other]);
    }
    barrier();
  }

 private:
  struct Meeting {
    std::barrier<> barrier;
    std::vector<std::span<const std::byte>> offers;
  };

  ThreadedRank(Position position, Meeting& meeting) : Communicator(position), meeting_(meeting) {}

  template <class T>
  void sum(std::span<T> values) {
    const std::vector<T> all = all_gather_joined<T>(values);
    std::ranges::fill(values, T(0));
    for (size_t index = 0; index < all.size(); ++index) values[index % values.size()] += all[index];
  }

  Meeting& meeting_;
};

}  // namespace ringtune
