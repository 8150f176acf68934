#include "core/train/forward_backward.h"

#include "core/layers/router.h"
#include "core/train/non_finite.h"

namespace ringtune {
namespace {

BalanceLoss balance_loss_of(Device& device, const MicroBatch& examples) {
  std::vector<int64_t> row_of_token;
  for (int64_t row = 0; const Example* example : examples)
    row_of_token.insert(row_of_token.end(), example->tokens(), row++);
  return {device.upload<int64_t>(row_of_token), std::ssize(examples)};
}

void ask_for_noise(PackedBatch& batch, double alpha, uint64_t step_key) {
  PackedSequences& tokens = batch.streams.front();
  tokens.neftune_alpha = alpha;
  for (const Example* example : batch.examples)
    tokens.noise_keys.push_back(derive_key(step_key, example->row));
}

}  // namespace

PreferenceFigures ForwardBackward::operator()(const Step& step, const MicroBatch& examples) const {
  PreferenceFigures figures;
  bool is_first_try = true;
  plans_.attempt([&] {
    if (!std::exchange(is_first_try, false)) parameters_.gradients_and_loss().zero_();
    figures = run(step, examples, nullptr);
  });
  return figures;
}

std::string ForwardBackward::locate_non_finite(const Step& step, const Example& example,
                                               bool searches_gradients) const {
  std::string place;
  plans_.attempt([&] {
    place = ringtune::locate_non_finite(parameters_, model_.block_costs(), searches_gradients,
                                        [&](const auto& inspect) { run(step, {&example}, inspect); });
  });
  return place;
}

PreferenceFigures ForwardBackward::run(const Step& step, const MicroBatch& examples,
                                       const ActivationCheckpointing::Inspect& inspect) const {
  int64_t longest_row = 0;
  for (const Example* example : examples) longest_row = std::max(longest_row, example->tokens());
  const Plan& plan = plans_.plan_for(longest_row);
  ActivationCheckpointing checkpointing = plans_.checkpointing(plan);
  checkpointing.inspect = inspect;
  PreferenceFigures figures;
  const LossAccumulator loss{parameters_.loss_sum(), step.gradient_scale, plan.loss_chunk_rows, figures};

  for (const MicroBatch& micro_batch : micro_batches(examples, plan, compute_.attention)) {
    const Device::Range range(compute_.device, "micro_batch");
    PackedBatch batch = pack(compute_.device, micro_batch,
                             task_.allows_dropout() ? std::optional(step.dropout_key) : std::nullopt);
    if (neftune_alpha_ > 0) ask_for_noise(batch, neftune_alpha_, derive_key(step.dropout_key, "neftune"));
    std::optional<BalanceLoss> balance;
    if (router_aux_loss_coef_ > 0)
      batch.streams.back().balance = &balance.emplace(balance_loss_of(compute_.device, micro_batch));
    const Tensor hidden = model_.hidden_states(compute_, batch.streams, checkpointing);
    if (balance)
      loss.sum.add_(balance->finish(router_aux_loss_coef_ * step.denominator_per_row, step.gradient_scale));
    task_.backpropagate(model_, compute_, hidden, batch, loss);
  }
  return figures;
}

}  // namespace ringtune
