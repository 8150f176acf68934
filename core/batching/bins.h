#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace ringtune {

// Indices into the list that was grouped.
using Group = std::vector<size_t>;

// One group for each rank, with totals as even as a greedy choice makes them. Some may be empty.
std::vector<Group> split_evenly(std::span<const int64_t> costs, size_t ranks);

// How many items a bin may hold, given its largest.
using MostItems = std::function<int64_t(int64_t)>;

// Packs the items into few groups of even size, each at most `capacity`. A larger item gets its own group.
std::vector<Group> fill_bins(std::span<const int64_t> sizes, int64_t capacity, const MostItems& most_items);

}  // namespace ringtune
