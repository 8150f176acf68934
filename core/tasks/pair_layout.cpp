#include "core/tasks/pair_layout.h"

#include <algorithm>

#include "core/options/preference_options.h"

namespace ringtune {

PairLayout::PairLayout(const TaskSetup& setup)
    : has_dropout_(!setup.preference_options.disable_dropout),
      is_recurrent_(setup.model.is_recurrent),
      short_positions_(setup.model.short_positions) {}

// A prompt differs between the two texts if each has its own dropout, or if only one is long enough for
// LongRoPE's other angles. A recurrent layer cannot go on from the middle of a sequence.
int64_t PairLayout::shared_tokens(const Row& row) const {
  if (row.sequences.size() < 2 || has_dropout_ || is_recurrent_) return 0;
  const std::span<const TokenId> first = row.sequences.front().ids;
  const auto& [second, trained] = row.sequences.back();
  if ((std::ssize(first) > short_positions_) != (std::ssize(second) > short_positions_)) return 0;
  const int64_t prompt = std::min(std::ranges::find(trained, 1) - trained.begin(), std::ssize(second) - 1);
  return std::ranges::mismatch(first, second.first(prompt)).in1 - first.begin();
}

Example PairLayout::example_of(const Row& row) const {
  const std::span<const TokenId> first = row.sequences.front().ids;
  Example example{.row = row.index, .preference = {.value = row.value}};
  std::vector<int32_t>& sequence = example.sequences.emplace_back(first.begin(), first.end());
  if (row.sequences.size() < 2) return example;
  example.fork = {std::ssize(first), shared_tokens(row)};
  std::ranges::copy(row.sequences.back().ids.subspan(example.fork.shared), std::back_inserter(sequence));
  return example;
}

RowSize PairLayout::size_of(const Row& row, int64_t targets) const {
  RowSize size{.targets = targets, .texts = std::ssize(row.sequences), .shared = shared_tokens(row)};
  for (const Sequence& sequence : row.sequences) size.first += std::ssize(sequence.ids);
  size.first -= size.shared;
  return size;
}

}  // namespace ringtune
