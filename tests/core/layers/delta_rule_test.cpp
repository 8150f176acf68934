#include "core/layers/delta_rule.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "kernels/devices/cpu_device.h"

namespace ringtune {
namespace {

constexpr int64_t kKeySize = 6;
constexpr int64_t kValueSize = 5;

class DeltaRule : public testing::Test {
 protected:
  DeltaRuleInputs random_inputs(int64_t tokens) {
    const auto random = [&](at::IntArrayRef sizes) { return device.empty(sizes, at::kFloat).normal_(); };
    return {random({tokens, 2, kKeySize}), random({tokens, 2, kKeySize}), random({tokens, 4, kValueSize}),
            random({tokens, 4}).sigmoid_(), random({tokens, 4}).exp_().mul_(-0.05)};
  }

  // The definition, token by token in float64.
  static DeltaRuleResult recurrence(const DeltaRuleInputs& inputs, std::span<const int64_t> lengths) {
    const auto unit = [](const Tensor& heads) {
      return heads.div(heads.square().sum(-1, true).add(1e-6).sqrt()).repeat_interleave(2, 0).unsqueeze(2);
    };
    const DeltaRuleResult result{
        inputs.value.to(at::kDouble).detach(),
        inputs.value.new_zeros({std::ssize(lengths), 4, kKeySize, kValueSize}, at::kDouble)};
    for (int64_t token = 0, sequence = 0; const int64_t length : lengths) {
      Tensor state = result.states[sequence].detach().clone();
      for (const int64_t end = token + length; token < end; ++token) {
        const auto own = [&](const Tensor& all) { return all[token].to(at::kDouble); };
        const Tensor key = unit(own(inputs.key));
        state = state.mul(own(inputs.log_decay).exp().view({-1, 1, 1}));
        const Tensor surprise = own(inputs.value).unsqueeze(1).sub(key.mT().bmm(state));
        state = state.add(key.bmm(surprise.mul(own(inputs.beta).view({-1, 1, 1}))));
        result.output[token].copy_(
            unit(own(inputs.query)).mT().bmm(state).squeeze(1).div(std::sqrt(kKeySize)));
      }
      result.states[sequence++].copy_(state.detach());
    }
    return result;
  }

  static void expect_close(const Tensor& found, const Tensor& expected) {
    EXPECT_LT(expected.sub(found).norm().item<double>(), 2e-5 * expected.norm().item<double>());
  }

  void check(const DeltaRuleInputs& inputs, const std::vector<int64_t>& lengths) {
    const DeltaRuleResult last = gated_delta_rule(device, inputs, lengths, /*gives_states=*/true);
    const Tensors leaves{inputs.query, inputs.key, inputs.value, inputs.beta, inputs.log_decay};
    for (const Tensor& leaf : leaves) leaf.requires_grad_();
    const DeltaRuleResult expected = recurrence(inputs, lengths);
    expect_close(last.output, expected.output);
    expect_close(last.states, expected.states);

    const Tensor gradient = last.output.clone().normal_();
    expected.output.backward(gradient.to(at::kDouble));
    Tensors gradients(leaves.size());
    std::ranges::transform(leaves, gradients.begin(),
                           [](const Tensor& leaf) { return std::exchange(leaf.mutable_grad(), {}); });
    gated_delta_rule(device, inputs, lengths, /*gives_states=*/false).output.backward(gradient);
    for (size_t i = 0; i < leaves.size(); ++i) expect_close(leaves[i].grad(), gradients[i]);
  }

  CpuDevice device{1};
};

TEST_F(DeltaRule, ChunksGiveWhatTheRecurrenceDoes) { check(random_inputs(270), {64, 1, 135, 5, 65}); }

TEST_F(DeltaRule, KeysThatAreAllAlikeAndNeverDecay) {
  const DeltaRuleInputs inputs = random_inputs(100);
  inputs.key.mul_(0.1).add_(1);
  inputs.beta.fill_(0.99);
  inputs.log_decay.zero_();
  check(inputs, {100});
}

TEST_F(DeltaRule, ASequenceThatIsNotFiniteSpoilsOnlyItself) {
  const DeltaRuleInputs inputs = random_inputs(90);
  const std::vector<int64_t> lengths{20, 70};
  const Tensor before = gated_delta_rule(device, inputs, lengths, /*gives_states=*/false).output;
  inputs.key[3].fill_(NAN);
  const Tensor after = gated_delta_rule(device, inputs, lengths, /*gives_states=*/false).output;
  EXPECT_TRUE(after[3].isnan().all().item<bool>());
  EXPECT_TRUE(after.slice(0, 20).equal(before.slice(0, 20)));
}

}  // namespace
}  // namespace ringtune
