#include "core/layers/delta_rule.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/devices/cpu_device.h"

namespace ringtune {
namespace {

constexpr int64_t kKeySize = 70;
constexpr int64_t kValueSize = 35;
constexpr DeltaHeads kHeads{2, kKeySize, 4, kValueSize};

// 0 is the queries and 1 the keys.
Tensor key_heads(const Tensor& qkv, int index) {
  return qkv.narrow(1, index * kHeads.key_width(), kHeads.key_width()).unflatten(1, {2, -1});
}

class GatedDeltaRule : public testing::Test {
 protected:
  DeltaRuleInputs random_inputs(int64_t tokens) {
    const auto random = [&](at::IntArrayRef sizes) { return device.empty(sizes, at::kFloat).normal_(); };
    return {kHeads, random({tokens, kHeads.fused_width()}), random({tokens, 4}).sigmoid_(),
            random({tokens, 4}).exp_().mul_(-0.05)};
  }

  // The definition, token by token in float64.
  static DeltaRuleResult recurrence(const DeltaRuleInputs& inputs, std::span<const int32_t> offsets) {
    const Tensor values = inputs.qkv.slice(1, 2 * kHeads.key_width()).unflatten(1, {4, -1});
    const auto unit = [](const Tensor& heads) {
      return heads.div(heads.square().sum(-1, true).add(1e-6).sqrt()).repeat_interleave(2, 0).unsqueeze(2);
    };
    const DeltaRuleResult result{
        values.to(at::kDouble).detach(),
        values.new_zeros({std::ssize(offsets) - 1, 4, kKeySize, kValueSize}, at::kDouble)};
    for (int64_t token = 0, sequence = 0; const int64_t end : offsets.subspan(1)) {
      Tensor state = result.states[sequence].detach().clone();
      for (; token < end; ++token) {
        const auto own = [&](const Tensor& all) { return all[token].to(at::kDouble); };
        const Tensor key = unit(own(key_heads(inputs.qkv, 1)));
        state = state.mul(own(inputs.log_decay).exp().view({-1, 1, 1}));
        const Tensor surprise = own(values).unsqueeze(1).sub(key.mT().bmm(state));
        state = state.add(key.bmm(surprise.mul(own(inputs.beta).view({-1, 1, 1}))));
        result.output[token].copy_(
            unit(own(key_heads(inputs.qkv, 0))).mT().bmm(state).squeeze(1).div(std::sqrt(kKeySize)));
      }
      result.states[sequence++].copy_(state.detach());
    }
    return result;
  }

  static void expect_close(const Tensor& found, const Tensor& expected) {
    EXPECT_LT(expected.sub(found.view_as(expected)).norm().item<double>(),
              2e-5 * expected.norm().item<double>());
  }

  void check(const DeltaRuleInputs& inputs, const std::vector<int32_t>& offsets) {
    const DeltaRuleResult last = gated_delta_rule(device, inputs, offsets, /*gives_states=*/true);
    const Tensors leaves{inputs.qkv, inputs.beta, inputs.log_decay};
    for (const Tensor& leaf : leaves) leaf.requires_grad_();
    const DeltaRuleResult expected = recurrence(inputs, offsets);
    expect_close(last.output, expected.output);
    expect_close(last.states, expected.states);

    const Tensor gradient = last.output.clone().normal_();
    expected.output.backward(gradient.to(at::kDouble).view_as(expected.output));
    Tensors gradients(leaves.size());
    std::ranges::transform(leaves, gradients.begin(),
                           [](const Tensor& leaf) { return std::exchange(leaf.mutable_grad(), {}); });
    gated_delta_rule(device, inputs, offsets, /*gives_states=*/false).output.backward(gradient);
    for (size_t i = 0; i < leaves.size(); ++i) expect_close(leaves[i].grad(), gradients[i]);
  }

  CpuDevice device{1};
};

TEST_F(GatedDeltaRule, ChunksGiveWhatTheRecurrenceDoes) {
  check(random_inputs(270), {0, 64, 65, 200, 205, 270});
}

TEST_F(GatedDeltaRule, KeysThatAreAllAlikeAndNeverDecay) {
  const DeltaRuleInputs inputs = random_inputs(100);
  key_heads(inputs.qkv, 1).mul_(0.1).add_(1);
  inputs.beta.fill_(0.99);
  inputs.log_decay.zero_();
  check(inputs, {0, 100});
}

TEST_F(GatedDeltaRule, ASequenceThatIsNotFiniteSpoilsOnlyItself) {
  const DeltaRuleInputs inputs = random_inputs(90);
  const std::vector<int32_t> offsets{0, 20, 90};
  const Tensor before = gated_delta_rule(device, inputs, offsets, /*gives_states=*/false).output;
  key_heads(inputs.qkv, 1)[3].fill_(NAN);
  const Tensor after = gated_delta_rule(device, inputs, offsets, /*gives_states=*/false).output;
  EXPECT_TRUE(after[3].isnan().all().item<bool>());
  EXPECT_TRUE(after.slice(0, 20).equal(before.slice(0, 20)));
}

}  // namespace
}  // namespace ringtune
