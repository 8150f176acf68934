#include "tests/kernels/harness/adamw_formula.h"
#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

struct State {
  Values parameters;
  Values gradients;
  Values first_moments;
  Values second_moments;
  Values copy;
};

class AdamWTest : public OpTest {
 protected:
  State random_state(int64_t count, const Update& update) const {
    State state{random_values(kFloat32, count), random_values(kFloat32, count, 0.01 * update.loss_scale),
                Values(count), Values(count), random_values(dtype, count)};
    if (count > 1) state.gradients[1] = 0;
    if (update.step == 1) return state;
    state.first_moments = random_values(kFloat32, count, 0.003);
    state.second_moments = random_values(kFloat32, count, 1e-6);
    for (double& moment : state.second_moments) moment = std::abs(moment);
    return state;
  }

  State run(Operands& operands, const State& state, const Update& update) const {
    const Array parameters = operands.in_out(kFloat32, state.parameters);
    const Array gradients = operands.in_out(kFloat32, state.gradients);
    const Array first_moments = operands.in_out(kFloat32, state.first_moments);
    const Array second_moments = operands.in_out(kFloat32, state.second_moments);
    const Array copy = update.with_copy ? operands.in_out(dtype, state.copy) : Array();
    backend::run(with_settings(operands, update,
                               {.parameters = parameters,
                                .gradients = gradients,
                                .first_moments = first_moments,
                                .second_moments = second_moments,
                                .compute_copy = copy,
                                .dtype = dtype,
                                .count = std::ssize(state.parameters)}));
    return {parameters.values(), gradients.values(), first_moments.values(), second_moments.values(),
            copy.values()};
  }

  void check(Operands& operands, int64_t count, const Update& update) const {
    const State before = random_state(count, update);
    const auto [parameters, first_moments, second_moments] = expected_update(
        update, before.parameters, before.gradients, before.first_moments, before.second_moments);

    State after = run(operands, before, update);
    expect_within("first_moments", kFloat32, after.first_moments, first_moments);
    expect_within("second_moments", kFloat32, after.second_moments, second_moments);
    expect_within("parameters", kFloat32, after.parameters, parameters);
    expect_identical("gradients", after.gradients, Values(count));
    if (!update.with_copy) return;
    for (double& parameter : after.parameters) parameter = rounded(dtype, parameter);
    expect_identical("compute_copy", after.copy, after.parameters);
  }

  void check_at_two_sizes(const Update& update) const {
    Operands operands;
    check(operands, 33, update);
    check(operands, 264, update);
  }
};
INSTANTIATE_TEST_SUITE_P(, AdamWTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(AdamWTest, Updates) {
  for_each_count([&](Operands& operands, int64_t count) { check(operands, count, {}); });
}

TEST_P(AdamWTest, FirstStep) { check_at_two_sizes({.step = 1}); }

TEST_P(AdamWTest, Clips) { check_at_two_sizes({.norm = 7, .max_norm = 0.5}); }

TEST_P(AdamWTest, DoesNotClipWithoutALimit) { check_at_two_sizes({.norm = 7, .max_norm = 0}); }

TEST_P(AdamWTest, DoesNotDivideByAZeroNorm) { check_at_two_sizes({.norm = 0}); }

TEST_P(AdamWTest, ClipsByTheUnscaledNorm) {
  check_at_two_sizes({.norm = 0.5, .loss_scale = 4096});
  check_at_two_sizes({.norm = 3, .loss_scale = 4096});
}

TEST_P(AdamWTest, NeedsNoComputeCopy) { check_at_two_sizes({.with_copy = false}); }

TEST_P(AdamWTest, OnlyZeroesTheGradientsWhenTheirNormIsNotFinite) {
  for (const double norm : {INFINITY, NAN}) {
    for (const Update update : {Update{.norm = norm}, Update{.norm = norm, .max_norm = 0}}) {
      for (const int count : {33, 2056}) {
        State before = random_state(count, update);
        before.gradients[7] = norm;
        Operands operands;
        const State after = run(operands, before, update);
        expect_identical("gradients", after.gradients, Values(count));
        expect_identical("parameters", after.parameters, before.parameters);
        expect_identical("first_moments", after.first_moments, before.first_moments);
        expect_identical("second_moments", after.second_moments, before.second_moments);
        expect_identical("compute_copy", after.copy, before.copy);
      }
    }
  }
}

}  // namespace
}  // namespace ringtune
