#include "core/batching/bins.h"

#include <algorithm>
#include <numeric>

namespace ringtune {
namespace {

Group largest_first(std::span<const int64_t> sizes) {
  Group order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t item) { return std::pair(-sizes[item], item); });
  return order;
}

// Gives each item, largest first, to the emptiest group that has room for it, or to a new one.
std::vector<Group> spread(std::span<const int64_t> sizes, size_t group_count, int64_t capacity,
                          const MostItems& most_items) {
  std::vector<Group> groups(group_count);
  std::vector<int64_t> totals(group_count);
  for (const size_t item : largest_first(sizes)) {
    size_t chosen = groups.size();
    for (size_t i = 0; i < groups.size(); ++i) {
      if (chosen < groups.size() && totals[i] >= totals[chosen]) continue;
      const bool has_room =
          groups[i].empty() || (sizes[item] <= capacity - totals[i] &&
                                std::ssize(groups[i]) < most_items(sizes[groups[i].front()]));
      if (has_room) chosen = i;
    }
    groups.resize(std::max(groups.size(), chosen + 1));
    totals.resize(groups.size());
    groups[chosen].push_back(item);
    totals[chosen] += sizes[item];
  }
  return groups;
}

}  // namespace

std::vector<Group> split_evenly(std::span<const int64_t> costs, size_t ranks) {
  return spread(costs, ranks, INT64_MAX, [](int64_t /*largest*/) { return INT64_MAX; });
}

std::vector<Group> fill_bins(std::span<const int64_t> sizes, int64_t capacity, const MostItems& most_items) {
  if (sizes.empty()) return {};
  int64_t total = 0;
  for (const int64_t size : sizes) total += std::min(size, capacity);
  return spread(sizes, (total - 1) / capacity + 1, capacity, most_items);
}

}  // namespace ringtune
