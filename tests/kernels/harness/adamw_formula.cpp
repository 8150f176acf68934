#include "tests/kernels/harness/adamw_formula.h"

#include <algorithm>
#include <cmath>

namespace ringtune {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-4;  // large enough to show where it is added
constexpr double kRate = 0.05;
constexpr double kDecayFactor = 1 - kRate * 0.1;

double step_size(const Update& update) { return kRate / (1 - std::pow(kBeta1, update.step)); }

double second_correction(const Update& update) { return 1 - std::pow(kBeta2, update.step); }

}  // namespace

AdamW with_settings(Operands& operands, const Update& update, AdamW op) {
  const AdamWStep step{static_cast<float>(kDecayFactor), static_cast<float>(step_size(update)),
                       static_cast<float>(std::sqrt(second_correction(update))),
                       static_cast<float>(1 / update.loss_scale)};
  op.step = operands.input(std::vector{step});
  op.scaled_norm = operands.input(DType::kFloat32, {update.norm * update.loss_scale});
  op.one_minus_beta1 = static_cast<float>(1 - kBeta1);
  op.one_minus_beta2 = static_cast<float>(1 - kBeta2);
  op.epsilon = static_cast<float>(kEpsilon);
  op.max_norm = static_cast<float>(update.max_norm);
  return op;
}

ExpectedUpdate expected_update(const Update& update, const Values& parameters, const Values& gradients,
                               const Values& first_moments, const Values& second_moments) {
  const double clip = update.max_norm > 0 ? std::min(1.0, update.max_norm / (update.norm + 1e-6)) : 1;
  ExpectedUpdate expected;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const double gradient = gradients[i] / update.loss_scale * clip;
    const double first = kBeta1 * first_moments[i] + (1 - kBeta1) * gradient;
    const double first_magnitude = std::abs(first_moments[i]) + (1 - kBeta1) * std::abs(gradient);
    const double second = kBeta2 * second_moments[i] + (1 - kBeta2) * gradient * gradient;
    const double pace = step_size(update) / (std::sqrt(second / second_correction(update)) + kEpsilon);
    const double decayed = parameters[i] * kDecayFactor;
    expected.first_moments.push_back(around(first, 8 * kRoundoff * first_magnitude));
    expected.second_moments.push_back(around(second, 16 * kRoundoff * second));
    expected.parameters.push_back(
        around(decayed - pace * first, kRoundoff * (2 * std::abs(decayed) + 24 * pace * first_magnitude)));
  }
  return expected;
}

}  // namespace ringtune
