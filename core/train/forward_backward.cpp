#include "core/train/forward_backward.h"

#include "core/layers/router.h"
#include "core/train/non_finite.h"

namespace ringtune {

void ForwardBackward::operator()(const Step& step, const MicroBatch& examples) const {
  bool is_first_try = true;
  plans_.attempt([&] {
    if (!std::exchange(is_first_try, false)) parameters_.gradients_and_loss().zero_();
    run(step, examples, nullptr);
  });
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

void ForwardBackward::run(const Step& step, const MicroBatch& examples,
                          const ActivationCheckpointing::Inspect& inspect) const {
  int64_t longest_row = 0;
  for (const Example* example : examples) longest_row = std::max(longest_row, example->tokens());
  const Plan& plan = plans_.plan_for(longest_row);
  ActivationCheckpointing checkpointing = plans_.checkpointing(plan);
  checkpointing.inspect = inspect;
  const LossAccumulator loss{parameters_.loss_sum(), step.gradient_scale, plan.loss_chunk_rows};

  for (const MicroBatch& micro_batch : micro_batches(examples, plan, compute_.attention)) {
    const Device::Range range(compute_.device, "micro_batch");
    PackedBatch batch = pack(compute_.device, micro_batch, step.dropout_key);
    std::optional<BalanceLoss> balance;
    if (router_aux_loss_coef_ > 0) batch.streams.back().balance = &balance.emplace(batch.streams.back());
    const Tensor hidden = model_.hidden_states(compute_, batch.streams, checkpointing);
    if (balance)
      loss.sum.add_(balance->finish(router_aux_loss_coef_ * step.denominator_per_row, step.gradient_scale));
    task_.backpropagate(model_, compute_, hidden, batch, loss);
  }
}

}  // namespace ringtune
