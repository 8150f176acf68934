#include "core/layers/activation_offload.h"

#include <utility>

namespace ringtune {

// A transfer holds its tensors, so this is also what frees an input.
void ActivationOffload::finish(Entry& entry) {
  if (entry.transfer) entry.transfer->await_on_device();
  entry.transfer.reset();
}

std::function<Tensor()> ActivationOffload::put(const Tensor& input) {
  constexpr int64_t kAlignment = 256;
  if (!entries_.empty()) finish(entries_.back());

  const auto bytes = static_cast<int64_t>(input.nbytes());
  Entry& entry = entries_.emplace_back(
      Entry{arena_.narrow(0, used_, bytes).view(input.scalar_type()).view(input.sizes())});
  used_ += divide_up(bytes, kAlignment) * kAlignment;
  entry.transfer = device_.start_copy(entry.host, input);
  return [this, index = entries_.size() - 1] { return take(index); };
}

void ActivationOffload::start_return(Entry& entry) {
  if (entry.returning.defined()) return;
  finish(entry);
  entry.returning = device_.empty(entry.host.sizes(), entry.host.scalar_type());
  entry.transfer = device_.start_copy(entry.returning, entry.host);
}

Tensor ActivationOffload::take(size_t index) {
  Entry& entry = entries_.at(index);
  start_return(entry);
  finish(entry);
  if (index > 0) start_return(entries_[index - 1]);
  return std::exchange(entry.returning, {});
}

void ActivationOffload::clear() {
  entries_.clear();
  used_ = 0;
}

}  // namespace ringtune
