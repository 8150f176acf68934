#pragma once

#include <string_view>

namespace ringtune {

// An evaluation's result that is one number, so that the best model can be chosen by it.
struct Metric {
  std::string_view name;  // without its eval_ prefix
  bool greater_is_better = true;
  std::string_view other_name;
};

}  // namespace ringtune
