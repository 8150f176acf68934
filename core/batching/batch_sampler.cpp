#include "core/batching/batch_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/options/batch_options.h"
#include "core/support/error.h"
#include "kernels/ops/random.h"

namespace ringtune {
namespace {

int64_t checked_count(double count, std::string_view what) {
  if (count > 0x1p53) reject("{} is too large: {:g}. Lower it.", what, count);
  return static_cast<int64_t>(count);
}

// Trainer drops the last batch before accumulation, so an epoch's last update may still be short.
int64_t without_last_batch(int64_t units, int64_t global_batch, int64_t accumulation) {
  const int64_t batch = global_batch % accumulation == 0 ? global_batch / accumulation : global_batch;
  if (units < batch)
    reject(
        "dataloader_drop_last leaves nothing to train on: a batch takes {}, and the data has {}. Set it to "
        "false.",
        batch, units);
  return units - units % batch;
}

}  // namespace

int64_t global_batch_size_of(const BatchOptions& options, int ranks) {
  if (options.global_batch_size) return *options.global_batch_size;
  return checked_count(static_cast<double>(options.per_device_train_batch_size) *
                           static_cast<double>(options.gradient_accumulation_steps) * ranks,
                       "the global batch size");
}

BatchSampler::BatchSampler(const BatchOptions& options, int64_t rows, std::shared_ptr<const Packs> packs)
    : packs_(std::move(packs)),
      rows_(rows),
      units_(packs_ ? std::ssize(*packs_) : rows),
      batch_size_(global_batch_size_of(options, 1)),
      units_in_epoch_(options.dataloader_drop_last
                          ? without_last_batch(units_, batch_size_, options.gradient_accumulation_steps)
                          : units_),
      total_steps_(options.max_steps > 0 ? options.max_steps
                                         : checked_count(std::ceil(options.num_train_epochs *
                                                                   static_cast<double>(steps_per_epoch())),
                                                         "the number of steps that num_train_epochs gives")),
      shuffle_(options.shuffle),
      shuffles_once_(options.shuffles_once),
      seed_(options.seed_of_rows()) {}

std::vector<int64_t> BatchSampler::rows_of(int64_t step) {
  arrange(shuffles_once_ ? 0 : (step - 1) / steps_per_epoch());
  const int64_t first = (step - 1) % steps_per_epoch() * batch_size_;
  std::vector<int64_t> units(order_.begin() + first,
                             order_.begin() + std::min(first + batch_size_, units_in_epoch_));
  if (!packs_) return units;
  std::vector<int64_t> rows;
  for (const int64_t pack : units) std::ranges::copy((*packs_)[pack], std::back_inserter(rows));
  return rows;
}

int64_t BatchSampler::most_rows_in_a_step() const {
  return batch_size_ * (packs_ ? std::ssize(std::ranges::max(*packs_, {}, &Packs::value_type::size)) : 1);
}

// std::shuffle differs between standard libraries, and a run's order must not.
void BatchSampler::arrange(int64_t epoch) {
  if (epoch == arranged_epoch_) return;
  arranged_epoch_ = epoch;
  order_.resize(units_);
  std::iota(order_.begin(), order_.end(), 0);
  const uint64_t key = derive_key(derive_key(seed_, "shuffle"), epoch);
  for (size_t left = order_.size(); shuffle_ && left > 1; --left) {
    std::swap(order_[left - 1], order_[derive_key(key, left) % left]);
  }
}

}  // namespace ringtune
