#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

constexpr float kHeadNormEpsilon = 0.01F;

struct Layout {
  int tokens;
  int query_heads;
  int key_heads;
  int head_size;
  int rotary_size;
  float gain_offset = 0;
};

// A sum, and the size of its terms, from which its rounding error follows.
struct Rotated {
  double value;
  double size;
};

// The operands that both passes share.
class Problem {
 public:
  Problem(Operands& operands, DType dtype, const Layout& layout, bool has_norms)
      : operands_(operands),
        cos_(random_values(kFloat32, layout.tokens * layout.rotary_size / 2)),
        sin_(random_values(kFloat32, layout.tokens * layout.rotary_size / 2)),
        gains_{random_values(dtype, layout.head_size), random_values(dtype, layout.head_size)},
        heads_{dtype,
               operands.input(kFloat32, cos_),
               operands.input(kFloat32, sin_),
               has_norms ? operands.input(dtype, gains_[0]) : Array(),
               has_norms ? operands.input(dtype, gains_[1]) : Array(),
               nullptr,
               layout.tokens,
               layout.query_heads,
               layout.key_heads,
               layout.head_size,
               layout.rotary_size,
               kHeadNormEpsilon,
               layout.gain_offset},
        size_(layout.head_size),
        rotated_heads_(layout.query_heads + layout.key_heads),
        all_heads_(rotated_heads_ + layout.key_heads),
        has_norms_(has_norms),
        fused_(random_rows(dtype, int64_t{layout.tokens} * all_heads_, size_, 5)) {}

  void check_forward(bool in_place) {
    const DType dtype = heads_.dtype;
    const int64_t stride = (in_place ? all_heads_ : rotated_heads_) * size_;
    const Array output =
        in_place ? operands_.in_out(dtype, fused_) : operands_.output(dtype, heads_.tokens * stride);
    const Array saved = operands_.output(kFloat32, has_norms_ ? heads_.tokens * rotated_heads_ : 0);
    heads_.inverse_rms = saved;
    backend::run(RopeForward{heads_, in_place ? output : operands_.input(dtype, fused_), output, stride});

    const Values found_saved = saved.values();
    Ranges expected;
    Ranges expected_saved;
    for_each_head(in_place ? all_heads_ : rotated_heads_, [&](int64_t token, int head, Values values) {
      if (is_normed(head)) {
        expected_saved.push_back(around(inverse_rms_of(values), 16 * kRoundoff * inverse_rms_of(values)));
        // From the saved statistic, each rounding can be repeated exactly.
        const auto round = [&](double value) { return rounded(dtype, rounded(kFloat32, value)); };
        for (int64_t i = 0; i < size_; ++i)
          values[i] = round(gain_of(head, i) * round(values[i] * found_saved[expected_saved.size() - 1]));
      }
      for (const auto [value, size] : rotate(values, token, head, 1))
        expected.push_back(around(value, 2 * kRoundoff * size));
    });
    expect_within("inverse_rms", kFloat32, found_saved, expected_saved);
    expect_within("output", dtype, output.values(), expected);
  }

  void check_backward(bool leaves_gain_terms) {
    const DType dtype = heads_.dtype;
    const std::array counts{heads_.query_heads, heads_.key_heads, heads_.key_heads};
    std::array<Values, 3> gradients;
    std::array<Array, 3> arrays;
    for (size_t part = 0; part < 3; ++part) {
      gradients[part] = random_rows(dtype, heads_.tokens * counts[part], size_);
      arrays[part] = operands_.in_out(dtype, gradients[part]);
    }
    Values saved;
    for_each_head(has_norms_ ? rotated_heads_ : 0,
                  [&](int64_t /*token*/, int /*head*/, const Values& values) {
                    saved.push_back(rounded(kFloat32, inverse_rms_of(values)));
                  });
    heads_.inverse_rms = operands_.input(kFloat32, saved);
    const Array fused = operands_.in_out(dtype, fused_);
    backend::run(RopeBackward{heads_, fused, arrays[0], arrays[1], arrays[2], leaves_gain_terms});

    Ranges expected;
    std::array<Ranges, 3> expected_left;
    for_each_head(all_heads_, [&](int64_t token, int head, const Values& input) {
      const size_t part = (head >= heads_.query_heads ? 1 : 0) + (head >= rotated_heads_ ? 1 : 0);
      Ranges& left = expected_left[part];
      const auto first = gradients[part].begin() + std::ssize(left);
      const std::vector<Rotated> gradient = rotate({first, first + size_}, token, head, -1);
      const double inverse_rms = is_normed(head) ? saved[token * rotated_heads_ + head] : 1;
      Rotated projection{};
      for (int64_t i = 0; i < size_ && is_normed(head); ++i) {
        const double factor = gain_of(head, i) * input[i] * inverse_rms / static_cast<double>(size_);
        projection = {projection.value + gradient[i].value * factor,
                      projection.size + gradient[i].size * std::abs(factor)};
      }
      for (int64_t i = 0; i < size_; ++i) {
        const double gain = is_normed(head) ? gain_of(head, i) : 1;
        const double normed = input[i] * inverse_rms;
        expected.push_back(
            around((gradient[i].value * gain - normed * projection.value) * inverse_rms,
                   16 * kRoundoff * inverse_rms *
                       (gradient[i].size * std::abs(gain) + std::abs(normed) * projection.size)));
        left.push_back(
            leaves_gain_terms && is_normed(head)
                ? around(gradient[i].value * normed, 8 * kRoundoff * gradient[i].size * std::abs(normed))
                : around(first[i], 0));
      }
    });
    expect_within("the product's gradient", dtype, fused.values(), expected);
    for (size_t part = 0; part < 3; ++part)
      expect_within("attention's gradient", dtype, arrays[part].values(), expected_left[part]);
  }

 private:
  bool is_normed(int head) const { return has_norms_ && head < rotated_heads_; }
  double gain_of(int head, int64_t i) const {
    return rounded(kFloat32, gains_[head < heads_.query_heads ? 0 : 1][i] + heads_.gain_offset);
  }

  double inverse_rms_of(const Values& values) const {
    double squares = 0;
    for (const double value : values) squares += value * value;
    return 1 / std::sqrt(squares / static_cast<double>(size_) + kHeadNormEpsilon);
  }

  void for_each_head(int count, const std::function<void(int64_t, int, Values)>& visit) const {
    for (int64_t token = 0; token < heads_.tokens; ++token) {
      for (int head = 0; head < count; ++head) {
        const auto first = fused_.begin() + (token * all_heads_ + head) * size_;
        visit(token, head, {first, first + size_});
      }
    }
  }

  std::vector<Rotated> rotate(const Values& values, int64_t token, int head, double direction) const {
    const int64_t half = head < rotated_heads_ ? heads_.rotary_size / 2 : 0;
    std::vector<Rotated> result;
    for (int64_t i = 0; i < size_; ++i) {
      const bool rotates = i < 2 * half;
      const int64_t angle = rotates ? token * half + i % half : 0;
      const double straight = rotates ? values[i] * cos_[angle] : values[i];
      const double crossed = rotates ? (i < half ? -values[i + half] : values[i - half]) * sin_[angle] : 0;
      result.push_back({straight + direction * crossed, std::abs(straight) + std::abs(crossed)});
    }
    return result;
  }

  Operands& operands_;
  Values cos_;
  Values sin_;
  std::array<Values, 2> gains_;
  RopeHeads heads_;
  int64_t size_;
  int rotated_heads_;
  int all_heads_;
  bool has_norms_;
  Values fused_;
};

class RopeTest : public OpTest {
 protected:
  void check(std::initializer_list<Layout> layouts) const {
    for (const Layout& layout : layouts) {
      for (const bool has_norms : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << layout.query_heads << " and " << layout.key_heads << " heads of " << layout.head_size
                     << ", rotating " << layout.rotary_size << ", norms " << has_norms);
        Operands operands;
        Problem problem(operands, dtype, layout, has_norms);
        problem.check_forward(/*in_place=*/!has_norms);
        problem.check_backward(/*leaves_gain_terms=*/false);
        if (has_norms) problem.check_backward(/*leaves_gain_terms=*/true);
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, RopeTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(RopeTest, WholeHeads) {
  check({{0, 2, 1, 16, 16},
         {1, 1, 1, 2, 2},
         {3, 2, 2, 8, 8},
         {3, 3, 1, 10, 10},
         {2, 2, 1, 16, 16},
         {2, 1, 1, 66, 66},
         {3, 5, 1, 64, 64},
         {2, 3, 1, 96, 96}});
}

TEST_P(RopeTest, MoreThanOnePassOfABlockOrOfAHeadsLanes) {
  check({{2, 5, 2, 62, 62}, {2, 17, 2, 128, 128}, {2, 1, 1, 544, 544}});
}

TEST_P(RopeTest, PartialRotation) {
  check({{2, 3, 1, 4, 2},
         {2, 3, 1, 16, 6},
         {2, 3, 1, 18, 16},
         {2, 3, 1, 24, 16},
         {2, 3, 1, 32, 8},
         {3, 3, 3, 80, 32}});
}

TEST_P(RopeTest, HeadsThatAreOnlySplitAndJoined) {
  check({{2, 2, 2, 16, 0}, {3, 3, 3, 7, 0}, {3, 0, 2, 1, 0}, {2, 0, 2, 64, 0}});
}

TEST_P(RopeTest, GainsLessOne) { check({{2, 3, 1, 16, 16, 1}, {2, 3, 1, 10, 4, 1}}); }

TEST_P(RopeTest, QueriesOrKeysAlone) { check({{2, 3, 0, 16, 16}, {2, 0, 1, 16, 16}}); }

TEST_P(RopeTest, MisalignedArrays) {
  for_each_alignment(
      [&](Operands& operands) { Problem(operands, dtype, {3, 2, 1, 32, 16}, true).check_forward(false); });
  for_each_alignment(
      [&](Operands& operands) { Problem(operands, dtype, {3, 2, 1, 32, 16}, true).check_backward(true); });
}

}  // namespace
}  // namespace ringtune
