#include "core/data/read/data_faults.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace ringtune {

void DataFaults::add(std::string message) {
  constexpr size_t kMostShown = 10;
  constexpr int64_t kMostAlike = 3;
  // A cause that is not the row's own, such as a missing template, would fill the list.
  const auto cause_of = [](std::string_view fault) { return fault.substr(fault.find(": ") + 1); };
  const bool is_repeated = std::ranges::count(first_, cause_of(message), cause_of) >= kMostAlike;
  if (first_.size() < kMostShown && !is_repeated) first_.push_back(std::move(message));
  if (++count_ == kMostCounted) reject_if_any();
}

void DataFaults::reject_if_any() const {
  if (count_ == 0) return;
  if (count_ == 1) reject("{}", first_.front());
  const int64_t more = count_ - std::ssize(first_);
  reject("the data has {}{} faults:\n  {}{}", count_ == kMostCounted ? "at least " : "", count_,
         fmt::join(first_, "\n  "), more > 0 ? fmt::format("\n  and {} more.", more) : "");
}

}  // namespace ringtune
