#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

struct BatchOptions {
  int64_t per_device_train_batch_size = 8;
  int64_t gradient_accumulation_steps = 1;
  std::optional<int64_t> global_batch_size;
  double num_train_epochs = 3;
  int64_t max_steps = -1;  // below 1: by epochs
  bool shuffle = true;
  bool dataloader_drop_last = false;
  int64_t seed = 42;
  std::optional<int64_t> data_seed;
  bool shuffles_once = false;  // all epochs take one order; the task sets this

  int64_t seed_of_rows() const { return data_seed.value_or(seed); }
};

}  // namespace ringtune
