#pragma once

#include "core/optim/optimizer.h"

namespace ringtune {

// The masters and moments of all ranks, one array at a time, for saving and loading. With shards, that array
// lies in the gradients' buffer, which is idle between steps, so it takes no more memory.
class WholeState {
 public:
  // One array of one group's moments.
  struct Moments {
    const Optimizer::Group* group;
    const AdamState::Array* array;
  };

  // `world` works in host memory, and `devices` in the devices'.
  WholeState(Communicator& world, Communicator& devices, Device& device, const Parameters& parameters,
             const Optimizer& optimizer);

  const Parameters& parameters() const { return parameters_; }
  const std::vector<Moments>& moments() const { return moments_; }
  // Where the group's entries lie while they are whole.
  Tensor place_of(const Moments& moments) const;
  bool is_on_host(const Moments& moments) const {
    return !parameters_.is_sharded() && moments.group->moments.is_offloaded();
  }

  // Collective. Rank 0 does `work`, in which it may ask for arrays, and the others send their shards. Returns
  // what `work` has thrown, once the others have been let go.
  std::exception_ptr serve(const std::function<void()>& work) const;
  // Within serve, these make one array whole, until the next call.
  void gather_masters() const;
  void gather_moments(size_t index) const;

  // Collective. `fill` writes the whole array in its place, of which each rank keeps its shard.
  void load(const Moments& moments, const std::function<void()>& fill) const;

 private:
  enum Request : int64_t { kDone = -2, kMasters = -1 };  // or an index of the moments

  void ask_for(int64_t request) const;
  void gather(int64_t request) const;
  Tensor in_gradients(const AdamState::Array& array) const;
  Tensor own_part_of(const Moments& moments) const;

  Communicator& world_;
  Communicator& devices_;
  Device& device_;
  const Parameters& parameters_;
  std::vector<Moments> moments_;
  mutable int64_t gathered_ = kDone;
};

}  // namespace ringtune
