#include "kernels/attention.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "kernels/devices/cpu_device.h"

// Both passes against autograd over the plain formula in float64. The GPU kernels are the simulated
// GPU's CPU forms.
namespace ringtune {
namespace {

using at::Tensor;
using Lengths = std::vector<int32_t>;
// What dropout multiplies a sequence's probabilities by, as [heads, queries, keys].
using Factors = std::function<Tensor(size_t sequence)>;

struct Shape {
  Lengths queries;
  Lengths keys;  // none: the same as the queries
  bool causal = false;
  int64_t window = 0;
  float dropout = 0;
  int64_t heads = 6;
  int64_t key_heads = 2;
  int64_t head_size = 12;
  float soft_cap = 0;
  int64_t reach = 0;  // above 0, the scores have a bias
};

struct Setting {
  const char* name;
  AttentionKernel kernel;
  at::ScalarType type;
  double tolerance;  // relative to the largest element
};

Tensor sequence_of(const Tensor& packed, const SequenceOffsets& offsets, size_t i) {
  return packed.slice(0, offsets.host[i], offsets.host[i + 1]).transpose(0, 1);
}

class Problem {
 public:
  Problem(Device& device, const Setting& setting, const Shape& shape)
      : device_(device),
        tolerance_(setting.tolerance),
        queries_(offsets_of(shape.queries)),
        keys_(offsets_of(shape.keys.empty() ? shape.queries : shape.keys)),
        token_keys_(queries_.host.back()) {
    for (size_t i = 0; i < token_keys_.size(); ++i) token_keys_[i] = derive_key(3, i);
    const auto random = [&](const SequenceOffsets& offsets, int64_t heads) {
      return device.empty({offsets.host.back(), heads, shape.head_size}, setting.type).normal_();
    };
    // Queries and keys are parts of wider rows, as after a fused projection.
    call = {.kernel = setting.kernel,
            .query = random(queries_, shape.heads + 2).narrow(1, 2, shape.heads),
            .key = random(keys_, shape.key_heads + 2).narrow(1, 0, shape.key_heads),
            .value = random(keys_, shape.key_heads),
            .queries = &queries_,
            .keys = &keys_,
            .scale = 1 / std::sqrt(static_cast<float>(shape.head_size)),
            .causal = shape.causal,
            .window = shape.window,
            .soft_cap = shape.soft_cap,
            .dropout = {token_keys_.data(), 11, shape.dropout},
            .dropout_seed = 17};
    call.needs_bias_gradient = shape.reach > 0;
    if (shape.reach > 0) call.bias = device.empty({shape.heads, 2 * shape.reach + 1}, at::kFloat).normal_();
    grad_output = random(queries_, shape.heads);
  }

  void check(const Factors& factors = nullptr) const {
    const AttentionResult result = attention_forward(device_, call);
    const AttentionGradients gradients = attention_backward(device_, call, result, grad_output);

    const auto leaf = [](const Tensor& tensor) { return tensor.to(at::kDouble).requires_grad_(); };
    const Tensor query = leaf(call.query);
    const Tensor key = leaf(call.key);
    const Tensor value = leaf(call.value);
    const Tensor bias = call.bias.defined() ? leaf(call.bias) : Tensor();
    const Tensor output = query.new_empty(query.sizes());
    for (size_t i = 0; i + 1 < queries_.host.size(); ++i) {
      const auto per_head = [&](const Tensor& packed) {
        return sequence_of(packed, keys_, i).repeat_interleave(query.size(1) / key.size(1), 0);
      };
      Tensor scores =
          sequence_of(query, queries_, i).matmul(per_head(key).mT()).div(std::sqrt(query.size(2)));
      if (call.soft_cap > 0) scores = scores.div(call.soft_cap).tanh().mul(call.soft_cap);
      if (bias.defined()) scores = scores.add(spread(bias, scores.size(1)));
      const Tensor weights = scores.masked_fill(hidden(scores.size(1), scores.size(2)), -INFINITY).softmax(2);
      const Tensor own = (factors ? weights.mul(factors(i)) : weights).matmul(per_head(value));
      own.backward(sequence_of(grad_output, queries_, i).to(at::kDouble));
      sequence_of(output, queries_, i).copy_(own.detach());
    }
    expect_close("output", result.output, output);
    expect_close("queries' gradient", gradients.query, query.grad());
    expect_close("keys' gradient", gradients.key, key.grad());
    expect_close("values' gradient", gradients.value, value.grad());
    if (bias.defined())
      expect_close("bias's gradient", gradients.bias.to(call.query.scalar_type()), bias.grad());
  }

  // A function of the query's key, the head and the key's position, and of nothing else.
  Tensor hashed_factors(size_t i) const {
    const int64_t queries = queries_.host[i + 1] - queries_.host[i];
    const int64_t keys = keys_.host[i + 1] - keys_.host[i];
    const float probability = call.dropout.probability;
    const Tensor factors = device_.empty({call.query.size(1), queries, keys}, at::kDouble);
    auto* next = factors.data_ptr<double>();
    for (int64_t row = 0; row < factors.size(0) * queries; ++row) {
      const uint64_t head = row / queries * kAttentionHeadKeyStep;
      const uint64_t key =
          derive_key(token_keys_[queries_.host[i] + row % queries] ^ head, call.dropout.module_key);
      for (int64_t j = 0; j < keys; ++j)
        *next++ = survives_dropout(key, j, probability) ? 1 / (1.0 - probability) : 0;
    }
    return factors;
  }

  // With each value a unit vector, the output shows which probabilities survive. Needs keys <= head_size.
  Tensor observed_factors(size_t i) const {
    AttentionCall probe = call;
    probe.query = call.query.mul(0);
    probe.value = call.value.mul(0);
    sequence_of(probe.value, keys_, i).diagonal(0, 1, 2).fill_(1);
    const Tensor seen = sequence_of(attention_forward(device_, probe).output, queries_, i);
    return seen.narrow(2, 0, keys_.host[i + 1] - keys_.host[i])
        .ne(0)
        .to(at::kDouble)
        .div(1.0 - call.dropout.probability);
  }

  AttentionCall call;
  Tensor grad_output;

 private:
  SequenceOffsets offsets_of(const Lengths& lengths) const {
    SequenceOffsets offsets{Lengths(lengths.size() + 1), device_.empty({std::ssize(lengths) + 1}, at::kInt),
                            std::ranges::max(lengths)};
    std::partial_sum(lengths.begin(), lengths.end(), offsets.host.begin() + 1);
    std::ranges::copy(offsets.host, offsets.device.data_ptr<int32_t>());
    return offsets;
  }

  // [heads, queries, keys]
  Tensor spread(const Tensor& bias, int64_t length) const {
    const int64_t reach = bias.size(1) / 2;
    const Tensor columns = device_.empty({length * length}, at::kLong);
    for (int64_t i = 0; i < length * length; ++i)
      columns.data_ptr<int64_t>()[i] = reach + std::clamp(i % length - i / length, -reach, reach);
    return bias.index_select(1, columns).view({-1, length, length});
  }

  Tensor hidden(int64_t queries, int64_t keys) const {
    const Tensor mask = device_.empty({queries, keys}, at::kBool);
    auto* next = mask.data_ptr<bool>();
    const int64_t first = call.causal ? keys - queries : 0;
    for (int64_t query = first; query < first + queries; ++query) {
      for (int64_t key = 0; key < keys; ++key) {
        *next++ = (call.causal && key > query) || (call.window > 0 && std::abs(query - key) >= call.window);
      }
    }
    return mask;
  }

  void expect_close(const char* name, const Tensor& actual, const Tensor& expected) const {
    ASSERT_EQ(actual.sizes(), expected.sizes()) << name;
    EXPECT_TRUE(actual.is_contiguous() && actual.scalar_type() == call.query.scalar_type()) << name;
    EXPECT_LE(expected.sub(actual).abs().max().item<double>(),
              tolerance_ * std::max(expected.abs().max().item<double>(), 1.0))
        << name;
  }

  Device& device_;
  double tolerance_;
  SequenceOffsets queries_;
  SequenceOffsets keys_;
  std::vector<uint64_t> token_keys_;
};

constexpr Setting kCpu{"cpu_float32", AttentionKernel::kCpu, at::kFloat, 1e-5};
constexpr Setting kBlocks{"blocks_float32", AttentionKernel::kBlocks, at::kFloat, 1e-5};
constexpr Setting kFlash{"flash_float16", AttentionKernel::kFlash, at::kHalf, 3e-3};

class AttentionTest : public testing::TestWithParam<Setting> {
 protected:
  void check(const Shape& shape) { Problem(device, GetParam(), shape).check(); }

  void check_dropout(const Shape& shape) {
    const Problem problem(device, GetParam(), shape);
    const bool is_hashed = GetParam().type != at::kHalf;  // in float16, the GPU's kernels draw their own
    problem.check(
        [&](size_t i) { return is_hashed ? problem.hashed_factors(i) : problem.observed_factors(i); });
  }

  CpuDevice device{1};
};
INSTANTIATE_TEST_SUITE_P(
    , AttentionTest,
    testing::Values(kBlocks, kCpu, Setting{"cpu_bfloat16", AttentionKernel::kCpu, at::kBFloat16, 2e-2},
                    kFlash, Setting{"efficient_float32", AttentionKernel::kEfficient, at::kFloat, 1e-5},
                    Setting{"efficient_float16", AttentionKernel::kEfficient, at::kHalf, 3e-3}),
    [](const auto& setting) { return setting.param.name; });

TEST_P(AttentionTest, Causal) { check({.queries = {5, 1, 33}, .causal = true}); }

TEST_P(AttentionTest, CausalQueriesThatFollowOtherKeys) {
  check({.queries = {5, 1, 33, 40}, .keys = {5, 4, 33, 300}, .causal = true});
  check({.queries = {9, 30, 530}, .keys = {9, 600, 590}, .causal = true, .window = 70});
  check({.queries = {8, 3}, .keys = {8, 9}, .causal = true, .soft_cap = 1.5F});
  check({.queries = {5, 2}, .keys = {5, 6}, .causal = true, .head_size = 200});
}

TEST_P(AttentionTest, BothWays) { check({.queries = {5, 1, 33}}); }

TEST_P(AttentionTest, Across) {
  check({.queries = {5, 1, 33, 2}, .keys = {9, 40, 1, 2}});
  check({.queries = {1, 1}, .keys = {9, 4}});
}

TEST_P(AttentionTest, Window) {
  for (const int window : {1, 2, 7, 32, 33, 34}) {
    SCOPED_TRACE(window);
    check({.queries = {8, 1, 33, 7, 6}, .causal = true, .window = window});
  }
}

TEST_P(AttentionTest, WindowBothWays) {
  for (const int window : {1, 7, 32, 33}) check({.queries = {8, 1, 33, 7, 6}, .window = window});
  check({.queries = {3, 650}, .window = 65});
  check({.queries = {5, 9}, .window = 3, .head_size = 200});
  check_dropout({.queries = {5, 1, 12, 9}, .window = 3, .dropout = 0.3F});
}

TEST_P(AttentionTest, BiasByDistance) {
  check({.queries = {8, 1, 33, 7}, .reach = 5});
  check({.queries = {3, 650}, .causal = true, .key_heads = 6, .reach = 128});
}

TEST_P(AttentionTest, WindowOverSeveralTiles) { check({.queries = {3, 650}, .causal = true, .window = 70}); }

TEST_P(AttentionTest, Dropout) {
  check_dropout({.queries = {5, 1, 12, 9}, .dropout = 0.3F});
  check_dropout({.queries = {5, 1, 12, 9}, .causal = true, .dropout = 0.3F, .key_heads = 6});
  check_dropout({.queries = {5, 1, 12, 9}, .causal = true, .window = 3, .dropout = 0.3F});
  check_dropout({.queries = {5, 1, 40, 2}, .keys = {9, 1, 12, 2}, .dropout = 0.3F});
  check_dropout({.queries = {1, 1}, .keys = {9, 4}, .dropout = 0.3F});
  check_dropout({.queries = {5, 3}, .keys = {7, 7}, .dropout = 0.3F});
}

TEST_P(AttentionTest, SoftCap) {
  check({.queries = {8, 1, 300}, .causal = true, .soft_cap = 1.5F});
  check({.queries = {8, 33}, .causal = true, .window = 7, .soft_cap = 50});
}

TEST_P(AttentionTest, HeadsTooLargeForFlash) {
  for (const int size : {256, 512}) check({.queries = {5, 9}, .causal = true, .head_size = size});
  check({.queries = {5, 9}, .causal = true, .window = 3, .head_size = 200});
  check_dropout({.queries = {5, 9}, .dropout = 0.3F, .head_size = 200});
}

TEST_P(AttentionTest, DropoutReplaysAtItsRateAndFollowsItsKeys) {
  Problem problem(device, GetParam(), {.queries = {64}, .dropout = 0.25F, .head_size = 64});
  const auto share = [](const Tensor& flags) { return flags.to(at::kDouble).mean().item<double>(); };
  const Tensor first = problem.observed_factors(0);
  EXPECT_TRUE(first.equal(problem.observed_factors(0)));
  // Five standard errors. Independent masks differ at 2 * 0.25 * 0.75 of their places.
  EXPECT_NEAR(share(first.eq(0)), 0.25, 0.014);
  EXPECT_NEAR(share(first.slice(0, 1).ne(first.slice(0, 0, -1))), 0.375, 0.017);
  problem.call.dropout_seed += 1;
  problem.call.dropout.module_key += 1;
  EXPECT_NEAR(share(first.ne(problem.observed_factors(0))), 0.375, 0.016);
}

// Several tiles to a sequence, several batches of sequences, and lengths that would pad badly together.
std::vector<Shape> large_shapes() {
  Lengths uneven(40, 1);
  uneven[3] = 90;
  return {{.queries = {650, 4}, .dropout = 0.1F},
          {.queries = {650, 4}, .causal = true, .window = 70, .dropout = 0.1F},
          {.queries = Lengths(80, 15), .dropout = 0.1F, .heads = 16, .key_heads = 16, .head_size = 64},
          {.queries = {5, 1, 40, 2}, .keys = {9, 12, 1, 2}, .dropout = 0.3F},
          {.queries = uneven, .keys = Lengths(40, 2), .dropout = 0.1F, .heads = 1, .key_heads = 1}};
}

TEST(TiledAttention, TheMaskDoesNotDependOnTilesOrBatches) {
  CpuDevice device(1);
  for (const Shape& shape : large_shapes()) {
    const Problem problem(device, kCpu, shape);
    problem.check([&](size_t i) { return problem.hashed_factors(i); });
  }
}

TEST(BlockAttention, AtTheEdgesOfTilesBlocksAndParts) {
  CpuDevice device(1);
  std::vector<Shape> shapes = large_shapes();
  for (const int window : {0, 1, 255, 257})
    shapes.push_back({.queries = {15, 16, 17, 256, 257, 513, 800},
                      .causal = true,
                      .window = window,
                      .heads = 2,
                      .key_heads = 1,
                      .head_size = 7});
  shapes.push_back({.queries = {33, 530}, .keys = {530, 257}, .dropout = 0.1F, .heads = 2, .head_size = 64});
  for (const Shape& shape : shapes) {
    const Problem problem(device, kBlocks, shape);
    problem.check([&](size_t i) { return problem.hashed_factors(i); });
  }
}

TEST(BlockAttention, ASequenceThatIsNotFiniteSpoilsOnlyItself) {
  CpuDevice device(1);
  const Problem problem(device, kBlocks, {.queries = {40, 5, 21}, .causal = true});
  for (const Tensor& heads : {problem.call.key, problem.call.value}) heads[0].fill_(NAN);
  const AttentionResult result = attention_forward(device, problem.call);
  const AttentionGradients gradients = attention_backward(device, problem.call, result, problem.grad_output);
  for (const Tensor& found : {result.output, gradients.query, gradients.key, gradients.value}) {
    EXPECT_TRUE(found[0].isnan().all().item<bool>());
    EXPECT_TRUE(found.slice(0, 40).isfinite().all().item<bool>());
  }
}

TEST(TiledAttention, StaysWithinItsStatedMemory) {
  CpuDevice device(1);
  std::vector<Shape> shapes = large_shapes();
  shapes.push_back({.queries = {3000}, .causal = true, .window = 100, .heads = 1, .key_heads = 1});
  shapes.push_back({.queries = {1500}, .causal = true, .dropout = 0.1F, .heads = 1, .key_heads = 1});
  shapes.push_back({.queries = {2}, .keys = {900}, .dropout = 0.1F, .key_heads = 6, .head_size = 64});
  shapes.push_back({.queries = {9, 14, 3}, .dropout = 0.1F, .key_heads = 6});
  for (const Shape& shape : shapes) {
    const Problem problem(device, kCpu, shape);
    const AttentionCall& call = problem.call;
    const auto results = static_cast<int64_t>(2 * (call.query.nbytes() + call.key.nbytes()));
    device.limit_memory(device.used_bytes() + results +
                        tiled_attention_bytes(call.query.size(0), call.key.size(0),
                                              std::max(call.queries->longest, call.keys->longest),
                                              shape.heads, shape.head_size));
    EXPECT_NO_THROW(attention_backward(device, call, attention_forward(device, call), problem.grad_output))
        << call.query.sizes();
    device.limit_memory(INT64_MAX);
  }
}

}  // namespace
}  // namespace ringtune
