#include "core/layers/router.h"

namespace ringtune {

ExpertChoice choose_experts(const Pass& pass, const Tensor& logits, int64_t per_token, bool renormalises) {
  Tensor probabilities = logits.softmax(1, at::kFloat);
  const Tensor chosen =
      std::get<1>(detached(probabilities).topk(per_token, 1, /*largest=*/true, /*sorted=*/false));
  if (pass.tokens.balance != nullptr)
    probabilities = pass.tokens.balance->observe(pass, probabilities, chosen);
  const Tensor weights = probabilities.gather(1, chosen);
  return {chosen, renormalises ? weights.div(weights.sum(1, /*keepdim=*/true)) : weights};
}

Tensor BalanceLoss::observe(const Pass& pass, const Tensor& probabilities, const Tensor& chosen) {
  const Tensor values = detached(probabilities);
  const Tensor rows = row_of_token_.narrow(0, pass.tokens.first_token, values.size(0));
  if (!choices_.defined()) {
    per_token_ = chosen.size(1);
    choices_ = values.new_zeros({rows_, values.size(1)});
    probabilities_ = values.new_zeros(choices_.sizes());
  }
  if (!slopes_.defined()) {
    choices_.index_add_(0, rows, values.new_zeros(values.sizes()).scatter_(1, chosen, 1));
    probabilities_.index_add_(0, rows, values);
  }
  return with_backward({probabilities}, {values}, /*has_parameters=*/false,
                       [this, rows](const Tensors& gradients) {
                         return Tensors{slopes_.index_select(0, rows).add_(gradients[0])};
                       })[0];
}

Tensor BalanceLoss::finish(double weight, const Tensor& gradient_scale) {
  const Tensor tokens = choices_.sum(1, /*keepdim=*/true).div_(per_token_);
  const Tensor slopes = choices_.div(tokens.square()).mul_(weight * static_cast<double>(choices_.size(1)));
  slopes_ = slopes.mul(gradient_scale);
  return slopes.mul_(probabilities_).sum();
}

}  // namespace ringtune
