#include "core/optim/optimizer.h"

#include <cmath>
#include <cstring>
#include <utility>

namespace ringtune {
namespace {

int64_t vectors_length(const Parameters& parameters) {
  return parameters.length() - parameters.matrices_length();
}

Optimizer::Group group_of(Device& device, const Parameters& parameters, int64_t start, int64_t end,
                          bool in_8_bits, bool offloaded) {
  const int64_t own_start = std::clamp(parameters.shard_start(), start, end);
  const int64_t own_end = std::clamp(parameters.shard_end(), start, end);
  return {start, end, own_start, AdamState(device, own_end - own_start, in_8_bits, offloaded)};
}

}  // namespace

// The last shard takes the most: it holds the vectors, whose moments are never in 8 bits.
int64_t Optimizer::state_bytes(const Parameters& parameters, const OptimizerOptions& options, int shards) {
  const int64_t length = parameters.shard_length(shards);
  const int64_t vectors = std::min(length, vectors_length(parameters));
  return AdamState::bytes(length - vectors, options.is_8_bit()) + AdamState::bytes(vectors, false);
}

int64_t Optimizer::staging_bytes(const Parameters& parameters, const OptimizerOptions& options) {
  return AdamState::staging_bytes(parameters.matrices_length(), options.is_8_bit()) +
         AdamState::staging_bytes(vectors_length(parameters), false);
}

Optimizer::Optimizer(const Compute& compute, Communicator& ranks, const Parameters& parameters,
                     const OptimizerOptions& options, LrScheduler schedule, bool offloaded)
    : device_(compute.device),
      ranks_(ranks),
      parameters_(parameters),
      options_(options),
      schedule_(std::move(schedule)),
      loss_scale_(compute.dtype == DType::kFloat16),
      groups_{group_of(device_, parameters, 0, parameters.matrices_length(), options.is_8_bit(), offloaded),
              group_of(device_, parameters, parameters.matrices_length(), parameters.length(),
                       /*in_8_bits=*/false, offloaded)},
      levels_(device_.upload(std::span<const float>(adamw_levels()))),
      norm_workspace_(device_.empty({kL2NormParts}, at::kDouble)),
      shard_norms_(device_.empty({ranks.size()}, at::kFloat)),
      host_scalars_(device_.pinned({sizeof(StepScalars) / sizeof(float)}, at::kFloat)),
      scalars_(device_.empty(host_scalars_.sizes(), at::kFloat)),
      host_results_(device_.pinned({2}, at::kFloat)),
      results_(device_.empty({2}, at::kFloat)) {}

OptimizerProgress Optimizer::progress() const {
  OptimizerProgress progress{.completed_updates = completed_updates_};
  loss_scale_.save_to(progress);
  return progress;
}

void Optimizer::restore(const OptimizerProgress& progress) {
  completed_updates_ = progress.completed_updates;
  loss_scale_.restore(progress);
}

Tensor Optimizer::begin_step(double targets) {
  targets_ = targets;
  const double rate = schedule_.after(completed_updates_);
  const auto correction = [&](double beta) { return 1 - std::pow(beta, completed_updates_ + 1); };
  const auto with_decay = [&](double decay) {
    return AdamWStep{.decay_factor = static_cast<float>(1 - rate * decay),
                     .step_size = static_cast<float>(rate / correction(options_.adam_beta1)),
                     .second_correction_root = static_cast<float>(std::sqrt(correction(options_.adam_beta2))),
                     .inverse_loss_scale = 1 / loss_scale_.value()};
  };
  const StepScalars scalars{.gradient_scale = loss_scale_.value() / static_cast<float>(targets),
                            .matrices = with_decay(options_.weight_decay),
                            .vectors = with_decay(0)};

  // The last step's copy from this buffer is done: finish_step waited for later work.
  std::memcpy(host_scalars_.data_ptr(), &scalars, sizeof(scalars));
  device_.start_copy(scalars_, host_scalars_)->await_on_device();
  return scalars_.narrow(0, 0, 1);
}

void Optimizer::update(const Group& group, const AdamWStep* step) const {
  const AdamState& moments = group.moments;
  moments.stream([&](int64_t first, int64_t count, const Tensors& state) {
    const auto part_of = [&](const Tensor& flat) { return flat.narrow(0, group.own_start + first, count); };
    const Tensor& values = parameters_.values();
    AdamW op{.parameters = parameters_.own_masters().data_ptr<float>() +
                           (group.own_start + first - parameters_.shard_start()),
             .gradients = part_of(parameters_.gradients()).data_ptr<float>(),
             .compute_copy = values.is_same(parameters_.masters()) ? nullptr : part_of(values).data_ptr(),
             .dtype = dtype_of(values),
             .step = step,
             .scaled_norm = results_.const_data_ptr<float>(),
             .count = count,
             .one_minus_beta1 = static_cast<float>(1 - options_.adam_beta1),
             .one_minus_beta2 = static_cast<float>(1 - options_.adam_beta2),
             .epsilon = static_cast<float>(options_.adam_epsilon),
             .max_norm = static_cast<float>(options_.max_grad_norm)};
    if (moments.in_8_bits()) {
      device_.run(AdamW8Bit{op, state[0].data_ptr<uint8_t>(), state[1].data_ptr<uint8_t>(),
                            state[2].data_ptr<float>(), state[3].data_ptr<float>(),
                            levels_.const_data_ptr<float>()});
      return;
    }
    op.first_moments = state[0].data_ptr<float>();
    op.second_moments = state[1].data_ptr<float>();
    device_.run(op);
  });
}

void Optimizer::find_norm() const {
  const Tensor own = parameters_.shard_of(parameters_.gradients());
  const Tensor norm = parameters_.is_sharded() ? shard_norms_[ranks_.rank()] : results_;
  device_.run(
      L2Norm{own.data_ptr<float>(), norm_workspace_.data_ptr<double>(), norm.data_ptr<float>(), own.numel()});
  if (!parameters_.is_sharded()) return;
  // A sum of the squares in float32 would overflow where the norm does not.
  ranks_.all_gather_shards({static_cast<std::byte*>(shard_norms_.data_ptr()), shard_norms_.nbytes()});
  results_[0].copy_(shard_norms_.norm(2, at::kDouble));
}

Update Optimizer::finish_step() {
  find_norm();
  // A loss can be infinite beside finite gradients. Adding 0 times the loss then makes the norm NaN, so that
  // the update is skipped.
  results_.narrow(0, 0, 1).add_(parameters_.loss_sum(), 0);
  const auto* scalars = static_cast<const StepScalars*>(scalars_.const_data_ptr());
  update(groups_[0], &scalars->matrices);
  update(groups_[1], &scalars->vectors);
  if (parameters_.is_sharded()) {
    // The update has cleared only this rank's shard.
    parameters_.gradients().zero_();
    const Tensor& values = parameters_.values();
    ranks_.all_gather_shards({static_cast<std::byte*>(values.data_ptr()), values.nbytes()});
  }

  results_.narrow(0, 1, 1).copy_(parameters_.loss_sum());
  parameters_.loss_sum().zero_();
  device_.start_copy(host_results_, results_)->await_on_host();

  const auto* results = host_results_.const_data_ptr<float>();
  Update result{.loss = results[1] / targets_,
                .gradient_norm = results[0] / loss_scale_.value(),
                .learning_rate = schedule_.after(completed_updates_)};
  result.outcome = outcome_of(result.loss, result.gradient_norm);
  return result;
}

Update::Outcome Optimizer::outcome_of(double loss, double norm) {
  if (std::isfinite(norm)) {
    completed_updates_ += 1;
    loss_scale_.note_success();
    return Update::Outcome::kApplied;
  }
  // The loss is computed before any scaling.
  return std::isfinite(loss) && loss_scale_.back_off() ? Update::Outcome::kLossScaleLowered
                                                       : Update::Outcome::kNotFinite;
}

}  // namespace ringtune
