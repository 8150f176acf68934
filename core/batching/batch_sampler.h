#pragma once

#include <cstdint>
#include <vector>

namespace ringtune {

struct BatchOptions;

// The rows in an update: global_batch_size, or else what the per-device options give on so many ranks.
int64_t global_batch_size_of(const BatchOptions& options, int ranks);

// The rows of each step's global batch. They depend on the seed and the batch size, and not on the number of
// ranks.
class BatchSampler {
 public:
  // For several ranks, the options must have their global_batch_size.
  BatchSampler(const BatchOptions& options, int64_t rows);

  int64_t batch_size() const { return batch_size_; }
  int64_t steps_per_epoch() const { return (rows_ + batch_size_ - 1) / batch_size_; }
  int64_t total_steps() const { return total_steps_; }
  // Steps count from 1. An epoch's last batch may be short.
  std::vector<int64_t> rows_of(int64_t step);

 private:
  void arrange(int64_t epoch);

  int64_t rows_;
  int64_t batch_size_;
  int64_t total_steps_;
  bool shuffle_;
  bool shuffles_once_;
  uint64_t seed_;
  int64_t arranged_epoch_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace ringtune
