#include "core/optim/adam_state.h"

#include "core/support/environment.h"

namespace ringtune {
namespace {

// The values whose state is on the device at once. Tests lower it, to cross chunks with a tiny model.
int64_t chunk_values() {
  static const int64_t values = environment("RINGTUNE_TEST_SMALL_CHUNKS") ? 4 * kAdamWBlock : 4'194'304;
  return values;
}

std::vector<AdamState::Array> layout(bool in_8_bits) {
  if (!in_8_bits) return {{"exp_avg", at::kFloat, 1}, {"exp_avg_sq", at::kFloat, 1}};
  return {{"exp_avg_codes", at::kByte, 1},
          {"exp_avg_sq_codes", at::kByte, 1},
          {"exp_avg_scales", at::kFloat, kAdamWBlock},
          {"exp_avg_sq_scales", at::kFloat, kAdamWBlock}};
}

using Transfers = std::vector<std::unique_ptr<Transfer>>;

Transfers start_copies(Device& device, const Tensors& destinations, const Tensors& sources) {
  Transfers transfers;
  for (size_t i = 0; i < sources.size(); ++i)
    transfers.push_back(device.start_copy(destinations[i], sources[i]));
  return transfers;
}

void await(const Transfers& transfers) {
  for (const auto& transfer : transfers) transfer->await_on_device();
}

}  // namespace

AdamState::AdamState(Device& device, int64_t count, bool in_8_bits, bool offloaded)
    : device_(device), count_(count), arrays_(layout(in_8_bits)) {
  for (Array& array : arrays_) {
    const int64_t entries = divide_up(count, array.values_per_entry);
    array.entries =
        (offloaded ? device.pinned({entries}, array.type) : device.empty({entries}, array.type)).zero_();
    if (!offloaded) continue;
    for (Tensors& staging : staging_)
      staging.push_back(
          device.empty({std::min(entries, chunk_values() / array.values_per_entry)}, array.type));
  }
}

int64_t AdamState::bytes(int64_t count, bool in_8_bits) {
  return in_8_bits ? 2 * count + 8 * divide_up(count, kAdamWBlock) : 8 * count;
}

int64_t AdamState::staging_bytes(int64_t count, bool in_8_bits) {
  return 2 * bytes(std::min(count, chunk_values()), in_8_bits);
}

Tensors AdamState::chunk_of(int64_t first, bool staged) const {
  Tensors parts;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const int64_t step = arrays_[i].values_per_entry;
    const Tensor part = arrays_[i].entries.slice(0, first / step, (first + chunk_values()) / step);
    parts.push_back(staged ? staging_.at(first / chunk_values() % 2)[i].narrow(0, 0, part.numel()) : part);
  }
  return parts;
}

void AdamState::stream(
    const std::function<void(int64_t first, int64_t count, const Tensors&)>& update) const {
  if (count_ == 0) return;
  if (!is_offloaded()) {
    Tensors whole;
    for (const Array& array : arrays_) whole.push_back(array.entries);
    update(0, count_, whole);
    return;
  }

  const auto fetch = [&](int64_t first) {
    return start_copies(device_, chunk_of(first, true), chunk_of(first, false));
  };
  Transfers arriving = fetch(0);
  Transfers leaving;
  for (int64_t first = 0; first < count_; first += chunk_values()) {
    await(arriving);
    // The next chunk takes the place of the one that is leaving.
    await(leaving);
    if (first + chunk_values() < count_) arriving = fetch(first + chunk_values());
    update(first, std::min(chunk_values(), count_ - first), chunk_of(first, true));
    leaving = start_copies(device_, chunk_of(first, false), chunk_of(first, true));
  }
  await(leaving);
}

}  // namespace ringtune
