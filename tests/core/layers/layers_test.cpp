// Each layer's output and gradients, against a plain formula that LibTorch differentiates in doubles.

#include "core/layers/layers.h"

#include <cmath>

#include "core/layers/activation_checkpointing.h"
#include "core/layers/attention.h"
#include "core/layers/fp8_weight.h"
#include "core/layers/nf4_weight.h"
#include "kernels/devices/cpu_device.h"
#include "tests/support/tensors.h"

namespace ringtune {
namespace {

constexpr int64_t kTokens = 9;
constexpr int64_t kWidth = 7;

Tensor in_doubles(const Tensor& tensor) { return tensor.detach().to(at::kDouble).requires_grad_(); }

// The same values, for a layer and for its formula.
struct Input {
  explicit Input(const Tensor& values) : ours(values.clone().requires_grad_()), exact(in_doubles(values)) {}

  Tensor ours;
  Tensor exact;
};

class Layer : public testing::Test {
 protected:
  Tensor random(at::IntArrayRef shape) { return random_tensor(device, shape, ++draws_); }

  // Fills all that has been declared, and with `trains` makes the weights parameters.
  void load(bool trains) {
    for (Weight& weight : layers.weights) {
      if (trains) weight.trained = &parameters.declare(weight.name, weight.shape, /*stacked=*/true);
    }
    parameters.allocate(compute, /*with_gradients=*/true);
    for (const Parameter& parameter : parameters.all()) parameter.master.copy_(random(parameter.shape));
    for (Weight& weight : layers.weights)
      weight.value = trains ? weight.trained->value : random(weight.shape);
    for (Linear& linear : layers.linears) {
      const Projection& first = linear.projections.front();
      const int64_t outputs = linear.outputs();
      linear.weight = std::make_unique<PlainWeight>(trains ? stacked(first.matrix->value, outputs)
                                                           : random({outputs, linear.inputs}));
      if (first.bias != nullptr)
        linear.bias = trains ? stacked(first.bias->value, outputs) : random({outputs});
    }
    for (const Parameter& parameter : parameters.all()) exact[parameter.name] = in_doubles(parameter.master);
  }

  // The outputs, and after a backward pass through both, the gradients of the inputs and of all parameters.
  void expect_same(const Tensor& found, const Tensor& expected, std::initializer_list<Input> inputs) {
    EXPECT_TRUE(is_close(found, expected));
    const Tensor gradient = random(found.sizes());
    expected.backward(gradient.to(at::kDouble));
    run_backward(found, gradient);
    for (const Input& input : inputs) EXPECT_TRUE(is_close(input.ours.grad(), input.exact.grad()));
    for (const Parameter& parameter : parameters.all())
      EXPECT_TRUE(is_close(parameter.gradient, exact.at(parameter.name).grad())) << parameter.name;
  }

  Tensor layer_norm_of(const Tensor& input, double epsilon) const {
    const Tensor centred = input.sub(input.mean(1, true));
    return centred.div(centred.square().mean(1, true).add(epsilon).sqrt())
        .mul(exact.at("norm.weight"))
        .add(exact.at("norm.bias"));
  }

  CpuDevice device{1};
  Compute compute{device, DType::kFloat32, AttentionKernel::kBlocks};
  PackedSequences tokens;
  Pass pass{compute, tokens};
  Layers layers;
  Parameters parameters;
  std::map<std::string, Tensor> exact;  // the parameters

 private:
  uint64_t draws_ = 0;
};

TEST_F(Layer, FusedLinearWithAdaptersOnSomeColumnsAndAResidual) {
  Linear& linear = layers.linear("", {{"q", 5}, {"k", 3}, {"v", 4}}, kWidth, /*has_bias=*/true);
  linear.lora = Lora({{"q", 0, 5, 2, 1.5}, {"v", 8, 4, 3, 0.25}}, kWidth, 0, parameters);
  load(/*trains=*/false);
  const Input input(random({kTokens, kWidth}));
  const Input residual(random({kTokens, 12}));

  const Tensor matrix = dynamic_cast<const DenseWeight&>(*linear.weight).matrix().to(at::kDouble);
  matrix.narrow(0, 0, 5).add_(exact["q.lora_B.weight"].mm(exact["q.lora_A.weight"]), 1.5);
  matrix.narrow(0, 8, 4).add_(exact["v.lora_B.weight"].mm(exact["v.lora_A.weight"]), 0.25);
  expect_same(linear(pass, input.ours, residual.ours),
              input.exact.mm(matrix.t()).add(linear.bias).add(residual.exact), {input, residual});
}

// The ranks share vectors with their neighbours, and each adapter has its own mask.
TEST_F(Layer, FusedLinearWithAdaptersOnAllColumnsAndDropout) {
  const std::vector<Lora::TargetModule> targets{
      {"q", 0, 5, 3, 1.5}, {"k", 5, 3, 13, 2}, {"v", 8, 4, 8, 0.25}};
  Linear& linear = layers.linear("", {{"q", 5}, {"k", 3}, {"v", 4}}, kWidth, /*has_bias=*/true);
  linear.lora = Lora(targets, kWidth, 0.4, parameters);
  load(/*trains=*/false);
  tokens.dropout_keys = random({kTokens}).mul(1000).to(at::kLong);
  const Input input(random({kTokens, kWidth}));
  const Input residual(random({kTokens, 12}));

  const Tensor matrix = dynamic_cast<const DenseWeight&>(*linear.weight).matrix().to(at::kDouble);
  const Tensor expected = input.exact.mm(matrix.t()).add(linear.bias).add(residual.exact);
  for (const auto& [module, first, outputs, rank, scale] : targets) {
    const Tensor factors = DropoutSite(module, 0.4)(pass, compute.empty({kTokens, kWidth}).fill_(1));
    expected.narrow(1, first, outputs)
        .add_(input.exact.mul(factors)
                  .mm(exact[module + ".lora_A.weight"].t())
                  .mm(exact[module + ".lora_B.weight"].t()),
              scale);
  }
  expect_same(linear(pass, input.ours, residual.ours), expected, {input, residual});
}

TEST_F(Layer, LoraJoinsTheFrozenProductWhereTheInputHasRoom) {
  const Lora::TargetModule query{"q", 0, 5, 3, 1.5};
  const Lora::TargetModule value{"v", 5, 4, 9, 0.25};
  const std::vector<std::vector<Lora::TargetModule>> cases{{query, value}, {{"only", 5, 4, 2, 2}}};
  for (const auto& targets : cases)
    layers.linear("", {{"q", 5}, {"v", 4}}, kWidth, /*has_bias=*/true).lora =
        Lora(targets, kWidth, 0.4, parameters);
  load(/*trains=*/false);
  for (const bool drops : {false, true}) {
    tokens.dropout_keys = drops ? random({kTokens}).mul(1000).to(at::kLong) : Tensor();
    for (Linear& linear : layers.linears) {
      const Tensor wide = compute.empty({9, kWidth + linear.lora.room()}).zero_();
      wide.narrow(1, 0, kWidth).copy_(random({9, kWidth}));
      linear.weight = std::make_unique<PlainWeight>(wide, linear.lora.room());
      const Tensor values = random({kTokens, kWidth});
      const Tensor residual = random({kTokens, 9});
      const Tensor gradient = random({kTokens, 9});
      const auto results_with = [&](int64_t room) {
        parameters.gradients().zero_();
        const Tensor input =
            detached(compute.empty({kTokens, kWidth + room}).fill_(NAN).narrow(1, 0, kWidth).copy_(values))
                .requires_grad_();
        const Tensor output = linear(pass, input, residual);
        run_backward(output, gradient);
        return Tensors{output, input.grad(), parameters.gradients().clone()};
      };
      const Tensors expected = results_with(0);
      EXPECT_FALSE(linear.weight->room().any().item<bool>());
      const Tensors found = results_with(linear.input_room());
      EXPECT_TRUE(linear.weight->room().any().item<bool>());
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(is_close(found[i], expected[i])) << "result " << i;
    }
  }
}

TEST_F(Layer, FusedLinearThatIsTrainedWhole) {
  const Linear& linear = layers.linear("", {{"gate", 5}, {"up", 3}}, kWidth, /*has_bias=*/true);
  load(/*trains=*/true);
  const Input input(random({kTokens, kWidth}));
  const Tensor expected = input.exact.new_zeros({kTokens, 8});
  expected.narrow(1, 0, 5).add_(input.exact.mm(exact["gate.weight"].t()).add(exact["gate.bias"]));
  expected.narrow(1, 5, 3).add_(input.exact.mm(exact["up.weight"].t()).add(exact["up.bias"]));
  expect_same(linear(pass, input.ours), expected, {input});
}

TEST_F(Layer, RmsNormAndTheResidualThatForksFromIt) {
  const RmsNorm norm = layers.rms_norm("norm", kWidth, 0.1);
  load(/*trains=*/true);
  const Input input(random({kTokens, kWidth}));
  const auto [normed, residual] = norm.fork(pass, input.ours);
  const Tensor rms = input.exact.square().mean(1, true).add(0.1).sqrt();
  expect_same(normed.add(residual, 2), input.exact.div(rms).mul(exact["norm.weight"]).add(input.exact, 2),
              {input});
}

TEST_F(Layer, LayerNormAndTheResidualThatForksFromIt) {
  const LayerNorm norm = layers.layer_norm("norm", kWidth, 0.1);
  load(/*trains=*/true);
  const Input input(random({kTokens, kWidth}));
  const auto [normed, residual] = norm.fork(pass, input.ours);
  expect_same(normed.add(residual, 2), layer_norm_of(input.exact, 0.1).add(input.exact, 2), {input});
}

TEST_F(Layer, LayerNormOfASum) {
  const LayerNorm norm = layers.layer_norm("norm", kWidth, 0.1);
  load(/*trains=*/true);
  const Input residual(random({kTokens, kWidth}));
  const Input branch(random({kTokens, kWidth}));
  expect_same(norm.of_sum(pass, residual.ours, branch.ours.clone()),
              layer_norm_of(residual.exact.add(branch.exact), 0.1), {residual, branch});
}

// Two sequences, and two query heads for each key head.
TEST_F(Layer, AttentionWithItsOwnScale) {
  using enum AttentionSpec::Kind;
  constexpr float kScale = 1.7F;
  tokens.offsets = {.host = {0, 4, kTokens}, .longest = 5};
  tokens.offsets.device = device.upload<int32_t>(tokens.offsets.host);
  for (const AttentionKernel kernel : {AttentionKernel::kBlocks, AttentionKernel::kCpu}) {
    for (const auto& [kind, window] : {std::pair(kBidirectional, 0), {kCausal, 0}, {kCausal, 2}}) {
      SCOPED_TRACE(testing::Message() << "kernel " << static_cast<int>(kernel) << ", kind "
                                      << static_cast<int>(kind) << ", window " << window);
      compute.attention = kernel;
      const Attention attention("attn",
                                {.kind = kind, .heads = {4, 2, 6}, .window = window, .scale = kScale});
      const Input query(random({kTokens, 4, 6}));
      const Input key(random({kTokens, 2, 6}));
      const Input value(random({kTokens, 2, 6}));

      Tensor seen = device.empty({kTokens, kTokens}, at::kBool).fill_(true);
      seen.narrow(0, 0, 4).narrow(1, 4, 5).zero_();
      seen.narrow(0, 4, 5).narrow(1, 0, 4).zero_();
      if (kind == kCausal) seen = seen.tril().triu(window > 0 ? 1 - window : -kTokens);
      const auto by_head = [](const Input& heads) {
        return heads.exact.repeat_interleave(4 / heads.exact.size(1), 1).transpose(0, 1);
      };
      const Tensor scores = by_head(query).bmm(by_head(key).mT()).mul(kScale);
      const Tensor weights = scores.masked_fill(seen.logical_not(), -INFINITY).softmax(2);
      expect_same(attention(pass, {query.ours, key.ours, value.ours}, tokens),
                  weights.bmm(by_head(value)).transpose(0, 1).flatten(1), {query, key, value});
    }
  }
}

// Each value becomes the nearest level, times the largest magnitude in its block.
Tensor rounded_to_nf4(Device& device, const Tensor& matrix) {
  const Tensor levels = device.upload<float>(nf4_tables().levels);
  const Tensor blocks = matrix.view({-1, kNf4BlockSize});
  const Tensor scales = blocks.abs().amax(1, true);
  return levels.take(blocks.div(scales).unsqueeze(2).sub(levels).abs().argmin(2)).mul(scales).view_as(matrix);
}

TEST_F(Layer, FrozenWeightsGiveBothProductsFromOneSharedBuffer) {
  const Tensor matrix = random({12, 16});
  const Tensor buffer = device.empty({matrix.numel() + 5}, at::kFloat);
  const Nf4Quantiser quantise(device, /*double_quantised=*/false);
  const PlainWeight plain(matrix);
  const HalfWeight half(matrix.to(at::kHalf), buffer);
  const HalfWeight bfloat(matrix.to(at::kBFloat16), buffer);
  const Nf4Weight nf4(device, {quantise(matrix.narrow(0, 0, 8)), quantise(matrix.narrow(0, 8, 4))}, 16,
                      buffer);
  const std::vector<std::pair<const FrozenWeight*, Tensor>> stored{{&plain, matrix},
                                                                   {&half, matrix.to(at::kHalf)},
                                                                   {&bfloat, matrix.to(at::kBFloat16)},
                                                                   {&nf4, rounded_to_nf4(device, matrix)}};

  const Tensor input = random({kTokens, 16});
  const Tensor addend = random({kTokens, 12});
  const Tensor bias = random({12});
  const Tensor output = compute.empty({kTokens, 12});
  for (const auto& [weight, values] : stored) {
    weight->forward(device, input, output, addend, bias);
    EXPECT_TRUE(is_close(output, input.to(at::kDouble).mm(values.to(at::kDouble).t()).add(addend).add(bias)));
  }
  const Tensor gradient = random({kTokens, 12});
  const Tensor grad_input = compute.empty({kTokens, 16});
  for (const auto& [weight, values] : stored) {
    weight->backward(device, gradient, grad_input, {});
    EXPECT_TRUE(is_close(grad_input, gradient.to(at::kDouble).mm(values.to(at::kDouble))));
  }
}

// By LibTorch's own conversion.
Tensor rows_in_fp8(const Tensor& matrix) {
  const Tensor scales = matrix.abs().amax(1, true).div(448);
  return matrix.mul(scales.reciprocal()).to(at::kFloat8_e4m3fn).to(at::kDouble).mul(scales);
}

TEST_F(Layer, Fp8RoundsBothOperandsOfTheFrozenProductsAndNothingElse) {
  Linear& linear = layers.linear("", {{"q", 32}}, 16, /*has_bias=*/true);
  linear.lora = Lora({{"q", 0, 32, 3, 1.5}}, 16, 0, parameters);
  load(/*trains=*/false);
  const Tensor matrix = random({32, 16});
  const Tensor change = linear.lora.change_of("q").to(at::kDouble);
  const Tensor gradient = random({kTokens, 32});
  for (const bool is_kept : {false, true}) {
    linear.weight = is_kept ? std::make_unique<Fp8Weight>(device, matrix)
                            : std::make_unique<Fp8Weight>(std::make_unique<PlainWeight>(matrix));
    const Input input(random({kTokens, 16}));
    const Tensor residual = random({kTokens, 32});
    const Tensor output = linear(pass, input.ours, residual);
    EXPECT_TRUE(is_close(output, rows_in_fp8(detached(input.ours))
                                     .mm(rows_in_fp8(matrix).t())
                                     .add(input.exact.mm(change.t()))
                                     .add(linear.bias)
                                     .add(residual)));
    run_backward(output, gradient);
    EXPECT_TRUE(is_close(
        input.ours.grad(),
        rows_in_fp8(gradient).mm(rows_in_fp8(matrix.t()).t()).add(gradient.to(at::kDouble).mm(change))));
  }
}

// Three blocks with dropout, which share a second input.
TEST_F(Layer, RecomputingOffloadingAndTilesChangeNoGradient) {
  const RmsNorm norm = layers.rms_norm("norm", kWidth, 1e-5);
  for (const char* name : {"a", "b", "c"})
    layers.linear("", {{name, kWidth}}, kWidth, /*has_bias=*/false).lora =
        Lora({{name, 0, kWidth, 2, 1}}, kWidth, 0.3, parameters);
  load(/*trains=*/true);
  tokens.dropout_keys = random({kTokens}).mul(1000).to(at::kLong);
  const Tensor values = random({2, kTokens, kWidth});
  const Tensor gradient = random({kTokens, kWidth});

  int calls = 0;
  const auto results_with = [&](const ActivationCheckpointing& checkpointing) {
    calls = 0;
    parameters.gradients().zero_();
    const Input input(values[0]);
    const Input shared(values[1]);
    const Pass tiled{compute, tokens, checkpointing.mlp_tile_tokens};
    BlockRunner run_block(checkpointing);
    Tensor hidden = input.ours;
    for (const Linear& linear : layers.linears) {
      hidden = run_block({hidden, shared.ours}, [&](const Tensors& inputs) {
        return in_tiles(tiled, inputs, [&](const Pass& tile, const Tensors& parts) {
          ++calls;
          const auto [normed, residual] = norm.fork(tile, parts[0]);
          return linear(tile, normed.mul(parts[1]), residual);
        });
      });
    }
    run_backward(hidden, gradient.clone());
    return Tensors{hidden, input.ours.grad(), shared.ours.grad(), parameters.gradients().clone()};
  };

  const Tensors expected = results_with({});
  ActivationOffload offload(device, 4096);
  const std::vector<std::pair<ActivationCheckpointing, int>> cases{
      {{.recomputed_blocks = 2}, 3 + 2},
      {{.recomputed_blocks = 3, .offload = &offload}, 3 + 3},
      {{.mlp_tile_tokens = 4}, 9 + 9},
      {{.recomputed_blocks = 1, .mlp_tile_tokens = 4}, 9 + 9 + 3}};
  for (const auto& [checkpointing, expected_calls] : cases) {
    const Tensors found = results_with(checkpointing);
    EXPECT_EQ(calls, expected_calls);
    for (size_t index = 0; index < found.size(); ++index)
      EXPECT_TRUE(is_close(found[index], expected[index]))
          << "result " << index << " of " << calls << " calls";
  }
}

TEST_F(Layer, EachShardNegatesItsOwnPartOfAParameter) {
  constexpr int kShards = 4;
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
    for (int shard = 0; shard < kShards; ++shard) {
      // The middle one lies across the border of the second and the third shard.
      parameters = {};
      parameters.declare("before", {8, kAdamWBlock});
      const Parameter& middle = parameters.declare("middle", {8, kAdamWBlock});
      parameters.declare("after", {8, kAdamWBlock});
      parameters.allocate({device, dtype, compute.attention}, /*with_gradients=*/true, {shard, kShards});
      parameters.masters().fill_(1);
      parameters.refresh_values();

      parameters.negate(middle);
      EXPECT_TRUE(middle.value.eq(-1).all().item<bool>());
      EXPECT_EQ(parameters.values().eq(-1).sum().item<int64_t>(), middle.value.numel());
      EXPECT_TRUE(parameters.own_masters().equal(parameters.shard_of(parameters.values()).to(at::kFloat)));
    }
  }
}

}  // namespace
}  // namespace ringtune
