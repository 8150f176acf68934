#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ringtune {

// Which rows and columns of a job's files count, where a recipe asks for a slice, a share or a mixture.
struct RowSelection {
  // One end of a slice. Below 0 it counts from the end.
  struct Bound {
    int64_t value = 0;
    bool is_percent = false;
  };

  // The rows from `first` up to `end` of some files that are read one after another.
  struct Slice {
    std::vector<std::string> files;
    std::optional<Bound> first;
    std::optional<Bound> end;
  };

  struct Part {
    std::vector<Slice> slices;
    std::vector<std::string> columns;  // empty for all
    double weight = 1;
  };

  enum class Weights {
    kFirstRows,   // a part gives this share of its rows, from the start
    kRandomRows,  // it gives this share of its rows, drawn at random
    kOfMixture,   // a part makes up this share of the mixture
  };

  std::vector<Part> parts;  // none when all rows of the option's files count
  Weights weights = Weights::kFirstRows;
  int64_t seed = 0;
};

}  // namespace ringtune
