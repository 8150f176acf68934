#include "core/optim/optimizer.h"

#include <cmath>
#include <cstring>

namespace ringtune {
namespace {

int64_t vectors_length(const Parameters& parameters) {
  return parameters.length() - parameters.matrices_length();
}

}  // namespace

int64_t Optimizer::state_bytes(const Parameters& parameters, const OptimizerOptions& options) {
  return AdamState::bytes(parameters.matrices_length(), options.is_8_bit()) +
         AdamState::bytes(vectors_length(parameters), false);
}

int64_t Optimizer::staging_bytes(const Parameters& parameters, const OptimizerOptions& options) {
  return AdamState::staging_bytes(parameters.matrices_length(), options.is_8_bit()) +
         AdamState::staging_bytes(vectors_length(parameters), false);
}

Optimizer::Optimizer(const Compute& compute, const Parameters& parameters, const OptimizerOptions& options,
                     LrScheduler schedule, bool offloaded)
    : device_(compute.device),
      parameters_(parameters),
      options_(options),
      schedule_(schedule),
      loss_scale_(compute.dtype == DType::kFloat16),
      matrix_moments_(device_, parameters.matrices_length(), options.is_8_bit(), offloaded),
      vector_moments_(device_, vectors_length(parameters), /*in_8_bits=*/false, offloaded),
      levels_(device_.upload(std::span<const float>(adamw_levels()))),
      norm_workspace_(device_.empty({kL2NormParts}, at::kDouble)),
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

std::pair<const AdamState&, int64_t> Optimizer::moments_of(const Parameter& parameter) const {
  const int64_t offset = parameter.master.storage_offset();
  if (offset < parameters_.matrices_length()) return {matrix_moments_, offset};
  return {vector_moments_, offset - parameters_.matrices_length()};
}

Tensor Optimizer::begin_step(int64_t targets) {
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

void Optimizer::update_range(int64_t start, const AdamState& moments, const AdamWStep* step) const {
  moments.stream([&](int64_t first, int64_t count, const Tensors& state) {
    const auto part_of = [&](const Tensor& flat) { return flat.narrow(0, start + first, count); };
    const Tensor& values = parameters_.values();
    AdamW op{.parameters = part_of(parameters_.masters()).data_ptr<float>(),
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

Update Optimizer::finish_step() {
  device_.run(L2Norm{parameters_.gradients().data_ptr<float>(), norm_workspace_.data_ptr<double>(),
                     results_.data_ptr<float>(), parameters_.length()});
  // A loss can be infinite beside finite gradients. Times 0 it is NaN, for which the update skips itself.
  results_.narrow(0, 0, 1).add_(parameters_.loss_sum(), 0);
  const auto* scalars = static_cast<const StepScalars*>(scalars_.const_data_ptr());
  update_range(0, matrix_moments_, &scalars->matrices);
  update_range(parameters_.matrices_length(), vector_moments_, &scalars->vectors);

  results_.narrow(0, 1, 1).copy_(parameters_.loss_sum());
  parameters_.loss_sum().zero_();
  device_.start_copy(host_results_, results_)->await_on_host();

  const auto* results = host_results_.const_data_ptr<float>();
  Update update{.loss = results[1] / static_cast<double>(targets_),
                .gradient_norm = results[0] / loss_scale_.value(),
                .learning_rate = schedule_.after(completed_updates_)};
  update.outcome = outcome_of(update.loss, update.gradient_norm);
  return update;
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
