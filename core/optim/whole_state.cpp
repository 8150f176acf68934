#include "core/optim/whole_state.h"

namespace ringtune {

WholeState::WholeState(Communicator& world, Communicator& devices, Device& device,
                       const Parameters& parameters, const Optimizer& optimizer)
    : world_(world), devices_(devices), device_(device), parameters_(parameters) {
  for (const Optimizer::Group& group : optimizer.groups()) {
    for (const AdamState::Array& array : group.moments.arrays()) moments_.push_back({&group, &array});
  }
}

// The array's place in the gradients' buffer. It has entries for both groups, so that its shards are equal.
Tensor WholeState::in_gradients(const AdamState::Array& array) const {
  const Tensor gradients = parameters_.gradients();
  return gradients.view(array.type).narrow(0, 0, gradients.numel() / array.values_per_entry);
}

Tensor WholeState::place_of(const Moments& moments) const {
  if (!parameters_.is_sharded()) return moments.array->entries;
  const int64_t step = moments.array->values_per_entry;
  return in_gradients(*moments.array).slice(0, moments.group->start / step, moments.group->end / step);
}

Tensor WholeState::own_part_of(const Moments& moments) const {
  const AdamState::Array& array = *moments.array;
  return in_gradients(array).narrow(0, moments.group->own_start / array.values_per_entry,
                                    array.entries.numel());
}

void WholeState::gather(int64_t request) const {
  Tensor whole = parameters_.masters();
  if (request == kMasters) {
    parameters_.shard_of(whole).copy_(parameters_.own_masters());
  } else {
    const Moments& moments = moments_.at(request);
    own_part_of(moments).copy_(moments.array->entries);
    whole = in_gradients(*moments.array);
  }
  devices_.all_gather_shards({static_cast<std::byte*>(whole.data_ptr()), whole.nbytes()});
}

void WholeState::ask_for(int64_t request) const {
  if (!parameters_.is_sharded() || std::exchange(gathered_, request) == request) return;
  gather(world_.broadcast(request));
}

void WholeState::gather_masters() const {
  if (!parameters_.has_all_masters()) ask_for(kMasters);
}

void WholeState::gather_moments(size_t index) const { ask_for(static_cast<int64_t>(index)); }

std::exception_ptr WholeState::serve(const std::function<void()>& work) const {
  std::exception_ptr error;
  try {
    if (world_.rank() == 0) work();
  } catch (...) {
    error = std::current_exception();
  }
  if (parameters_.is_sharded()) {
    for (int64_t request = 0; (request = world_.broadcast<int64_t>(kDone)) != kDone;) gather(request);
    gathered_ = kDone;
    parameters_.gradients().zero_();
    device_.synchronize();
  }
  return error;
}

void WholeState::load(const Moments& moments, const std::function<void()>& fill) const {
  // The gaps between tensors are not saved.
  place_of(moments).fill_(moments.array->zero());
  fill();
  if (!parameters_.is_sharded()) return;
  moments.array->entries.copy_(own_part_of(moments));
  parameters_.gradients().zero_();
}

}  // namespace ringtune
