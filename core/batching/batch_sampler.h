#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/data/store/packing.h"

namespace ringtune {

struct BatchOptions;

// The rows in an update: global_batch_size, or else what the per-device options give on so many ranks.
int64_t global_batch_size_of(const BatchOptions& options, int ranks);

// The rows of each step's global batch. They depend on the seed and the batch size, and not on the number of
// ranks.
class BatchSampler {
 public:
  // For several ranks, the options must have their global_batch_size. With `packs`, that counts packs.
  BatchSampler(const BatchOptions& options, int64_t rows, std::shared_ptr<const Packs> packs = nullptr);

  int64_t batch_size() const { return batch_size_; }
  // What a batch counts.
  const char* unit() const { return packs_ ? "pack" : "row"; }
  int64_t units() const { return units_; }
  int64_t most_rows_in_a_step() const;
  double mean_rows_in_a_step() const {
    return static_cast<double>(batch_size_) * static_cast<double>(rows_) / static_cast<double>(units_);
  }
  int64_t steps_per_epoch() const { return (units_in_epoch_ + batch_size_ - 1) / batch_size_; }
  int64_t total_steps() const { return total_steps_; }
  // Steps count from 1. An epoch's last batch may be short.
  std::vector<int64_t> rows_of(int64_t step);

 private:
  void arrange(int64_t epoch);

  std::shared_ptr<const Packs> packs_;
  int64_t rows_;
  int64_t units_;
  int64_t batch_size_;
  int64_t units_in_epoch_;
  int64_t total_steps_;
  bool shuffle_;
  bool shuffles_once_;
  uint64_t seed_;
  int64_t arranged_epoch_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace ringtune
