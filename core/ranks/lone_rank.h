#pragma once

#include "core/ranks/communicator.h"

namespace ringtune {

// The collectives of a job that has one rank. `Base` is Communicator, or a class derived from it.
template <class Base = Communicator>
class LoneRank : public Base {
 public:
  LoneRank() : Base(Communicator::Position{}) {}

  void all_reduce(std::span<float> /*values*/) override {}
  void all_reduce_bfloat16(std::span<uint16_t> /*values*/) override {}
  void reduce_scatter(std::span<float> /*values*/) override {}
  void all_gather_shards(std::span<std::byte> /*bytes*/) override {}
  void broadcast_bytes(std::span<std::byte> /*bytes*/) override {}
  void all_gather_bytes(std::span<const std::byte> own, std::span<const int> /*lengths*/,
                        std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
  }
  void barrier() override {}
};

}  // namespace ringtune
