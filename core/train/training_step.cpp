#include "core/train/training_step.h"

#include <cmath>

#include "core/support/activity.h"
#include "core/support/clock.h"
#include "core/support/error.h"

namespace ringtune {

StepReport TrainingStep::run(int64_t step) {
  const auto start = std::chrono::steady_clock::now();
  const Compute& compute = forward_backward_.compute();
  const Device::Range range(compute.device, "step");
  const float loss_scale = optimizer_.loss_scale();

  const GlobalBatch batch = prepared_batch(step);
  // The preparation ends in a wait for the other ranks, so it would hide a slow one.
  const auto share_start = prepare_ ? std::chrono::steady_clock::now() : start;
  const ForwardBackward::Step scalars = begin(batch);
  share_multiplies_ = batch.multiplies[ranks_.rank()];
  const PreferenceFigures figures = forward_backward_(scalars, own_share(batch));
  next_ = sampler_.batch_of(step + 1);  // while a GPU is still busy with this one
  const Update update = reduce_and_update(share_start);

  if (update.outcome == Update::Outcome::kApplied) non_finite_steps_ = 0;
  if (update.outcome == Update::Outcome::kNotFinite) {
    const NonFiniteRows rows = find_non_finite_rows(batch, scalars, std::isfinite(update.loss));
    report_skipped_step(batch, rows, ++non_finite_steps_, compute.dtype);
  }
  return {.step = step,
          .epoch = sampler_.epoch_after(step),
          .loss = update.loss,
          .gradient_norm = update.gradient_norm,
          .learning_rate = update.learning_rate,
          .loss_scale = loss_scale,
          .skipped = update.outcome != Update::Outcome::kApplied,
          .tokens = batch.tokens,
          .seconds = seconds_since(start),
          .peak_bytes = compute.device.peak_bytes(),
          .driver_allocations = compute.device.profile() ? compute.device.driver_allocations() : 0,
          .figures = figures_of_all(figures)};
}

GlobalBatch TrainingStep::prepared_batch(int64_t step) {
  GlobalBatch batch = next_.step == step ? std::exchange(next_, {}) : sampler_.batch_of(step);
  if (prepare_) prepare_(batch);
  return batch;
}

NamedFigures TrainingStep::figures_of_all(const PreferenceFigures& own) const {
  if (!prepare_) return {};
  PreferenceFigures all;
  for (const PreferenceFigures& share : ranks_.all_gather(own)) all += share;
  return all.named();
}

MicroBatch TrainingStep::own_share(const GlobalBatch& batch) const {
  MicroBatch share;
  for (const size_t index : batch.shares[ranks_.rank()]) share.push_back(&batch.examples[index]);
  return share;
}

ForwardBackward::Step TrainingStep::begin(const GlobalBatch& batch) {
  return {derive_key(derive_key(seed_, "dropout"), batch.step), optimizer_.begin_step(batch.loss_denominator),
          batch.loss_denominator / static_cast<double>(batch.examples.size())};
}

Update TrainingStep::reduce_and_update(std::chrono::steady_clock::time_point start) {
  Device& device = forward_backward_.compute().device;
  // A GPU is far behind its host, and one that hangs before this point is not waiting for the others.
  const bool has_peers = ranks_.size() > 1;
  if (has_peers) {
    device.when_done([seconds = share_seconds_, start] {
      *seconds = seconds_since(start);
      activity::begin_wait();
    });
  }
  device.timed("all_reduce", all_reduce_);
  const Update update = optimizer_.finish_step();
  if (has_peers) activity::end_wait();
  return update;
}

void TrainingStep::check_fit_to_save(int64_t step) {
  if (optimizer_.completed_updates() == 0) {
    throw SharedError(
        ExitStatus::kFailed,
        "every step was skipped because its gradient was not finite, so there is nothing to save. "
        "In float16, train for more steps; otherwise check the model's weights for NaN.");
  }
  if (non_finite_steps_ == 0) return;
  // If rows that were finite no longer are, the fault is with the weights and not with the last rows.
  const GlobalBatch last_finite = prepared_batch(step - non_finite_steps_);
  if (!find_non_finite_rows(last_finite, begin(last_finite), /*is_loss_finite=*/false).empty()) {
    throw SharedError(
        ExitStatus::kFailed,
        "the run has diverged: its loss is no longer finite, so it is not saved. Lower learning_rate.");
  }
}

// Each rank takes its rows again, one at a time.
NonFiniteRows TrainingStep::find_non_finite_rows(const GlobalBatch& batch, const ForwardBackward::Step& step,
                                                 bool is_loss_finite) const {
  NonFiniteRows own;
  for (const Example* example : own_share(batch)) {
    const std::string place =
        forward_backward_.locate_non_finite(step, *example, /*searches_gradients=*/is_loss_finite);
    if (!place.empty()) own[example->row] = place;
  }
  return gather_rows(ranks_, own);
}

}  // namespace ringtune
