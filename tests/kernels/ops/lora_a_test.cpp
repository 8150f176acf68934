#include <algorithm>

#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/sample_dropout.h"

namespace ringtune {
namespace {

constexpr float kProbability = 0.3F;
constexpr int64_t kGap = 3;  // after each token's ranks
constexpr double kUntouched = 64;

struct AdapterShape {
  int64_t tokens;
  int64_t width;
  std::vector<int> ranks;
};

// Tensor cores may cut off, rather than round, as they add.
class Sum {
 public:
  void add(double term) {
    value_ += term;
    size_ += std::abs(term);
  }
  Range range() const { return around(value_, 32 * kRoundoff * size_); }

 private:
  double value_ = 0;
  double size_ = 0;
};

Ranges ranges_of(const std::vector<Sum>& sums) {
  Ranges ranges(sums.size());
  std::ranges::transform(sums, ranges.begin(), &Sum::range);
  return ranges;
}

class LoraATest : public OpTest {
 protected:
  // The masks come from the Dropout op, and the backward ops read those that the forward op leaves.
  void check(Operands& operands, const AdapterShape& shape, bool adds) const {
    const int64_t tokens = shape.tokens;
    const int64_t width = shape.width;
    SCOPED_TRACE(testing::Message() << tokens << " x " << width << ", ranks "
                                    << testing::PrintToString(shape.ranks));
    FusedAdapters adapters{.dtype = dtype,
                           .tokens = tokens,
                           .width = width,
                           .input_stride = width + (adds ? 8 : 0),
                           .probability = kProbability};
    for (const int rank : shape.ranks) {
      adapters.first_ranks[adapters.count + 1] = adapters.first_ranks[adapters.count] + rank;
      ++adapters.count;
    }
    const int64_t ranks = adapters.total_rank();
    const int64_t stride = adapters.reduced_stride = ranks + kGap;
    adapters.masks = operands.output<uint32_t>(adapters.count * tokens * adapters.mask_words());
    const Values input = random_rows(dtype, tokens, adapters.input_stride);
    const Values a = random_rows(dtype, ranks, width);
    const Values gradient = random_rows(dtype, tokens, stride);
    const Values grad_a_before = random_values(kFloat32, ranks * width);
    const Values grad_input_before = random_values(dtype, tokens * width);
    const Array input_array = operands.input(dtype, input);
    const Array a_array = operands.input(dtype, a);
    const Array gradient_array = operands.input(dtype, gradient);
    const Array reduced = operands.in_out(dtype, Values(tokens * stride, kUntouched));
    const Array grad_a = operands.in_out(kFloat32, grad_a_before);
    const Array grad_input =
        adds ? operands.in_out(dtype, grad_input_before) : operands.output(dtype, tokens * width);
    const Array keys = operands.input(consecutive_keys(tokens));
    const LoraAForward forward{adapters, input_array, a_array, reduced, keys, {11, 12, 13, 14}};
    LoraAWeightGradient of_a{adapters, input_array, gradient_array, nullptr, grad_a};
    of_a.part_sums = operands.output(kFloat32, of_a.parts() * ranks * width);
    backend::run(forward);
    backend::run(of_a);
    backend::run(LoraAInputGradient{adapters, gradient_array, a_array, grad_input, adds});

    std::vector<Sum> expected_reduced(tokens * stride);
    std::vector<Sum> expected_grad_a(ranks * width);
    std::vector<Sum> expected_grad_input(tokens * width);
    for (int64_t i = 0; i < tokens * stride; ++i)
      expected_reduced[i].add(i % stride < ranks ? 0 : kUntouched);
    for (int64_t i = 0; i < ranks * width; ++i) expected_grad_a[i].add(grad_a_before[i]);
    for (int64_t i = 0; i < tokens * width; ++i) expected_grad_input[i].add(adds ? grad_input_before[i] : 0);
    for (int adapter = 0; adapter < adapters.count; ++adapter) {
      const SampleDropout dropout(operands, tokens, width, kProbability, forward.module_keys[adapter]);
      for (int rank = adapters.first_ranks[adapter]; rank < adapters.first_ranks[adapter + 1]; ++rank) {
        for (int64_t i = 0; i < tokens * width; ++i) {
          const int64_t of_rank = i / width * stride + rank;
          const double dropped = dropout.factors[i] * input[i / width * adapters.input_stride + i % width];
          const int64_t of_weight = rank * width + i % width;
          expected_reduced[of_rank].add(dropped * a[of_weight]);
          expected_grad_a[of_weight].add(dropped * gradient[of_rank]);
          expected_grad_input[i].add(dropout.factors[i] * gradient[of_rank] * a[of_weight]);
        }
      }
    }
    expect_within("reduced", dtype, reduced.values(), ranges_of(expected_reduced));
    expect_within("grad_a", kFloat32, grad_a.values(), ranges_of(expected_grad_a));
    expect_within("grad_input", dtype, grad_input.values(), ranges_of(expected_grad_input));
  }

  void check(std::initializer_list<AdapterShape> shapes) const {
    for (bool adds = false; const AdapterShape& shape : shapes) {
      Operands operands;
      check(operands, shape, adds);
      adds = !adds;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, LoraATest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(LoraATest, AroundATileAndAWordOfTheMask) {
  check({{0, 16, {4}},
         {1, 1, {1}},
         {7, 31, {5, 2}},
         {16, 32, {16}},
         {17, 33, {9}},
         {9, 72, {8, 8, 8}},
         {3, 44, {3}}});
}

TEST_P(LoraATest, RanksThatDifferAndTakeSeveralGroups) { check({{5, 24, {3, 67, 17, 1}}, {3, 9, {33, 2}}}); }

TEST_P(LoraATest, MoreThanOnePassOfABlock) {
  check({{2, 264, {4}}, {2, 2056, {2}}, {1040, 8, {2}}, {131, 65, {1}}});
}

TEST_P(LoraATest, MisalignedArrays) {
  for_each_alignment([&](Operands& operands) { check(operands, {3, 16, {2}}, true); });
}

}  // namespace
}  // namespace ringtune
