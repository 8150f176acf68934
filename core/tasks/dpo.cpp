// Direct preference optimisation: the chosen answer should gain more on the reference than the rejected one.

#include <fmt/ranges.h>

#include <algorithm>
#include <numbers>

#include "core/options/preference_options.h"
#include "core/options/value_words.h"
#include "core/support/error.h"
#include "core/support/words.h"
#include "core/tasks/answer_task.h"

namespace ringtune {
namespace {

// The terms that TRL's losses are built from.
struct Terms {
  Dual chosen;  // the log-ratios of the model and the reference
  Dual rejected;
  Dual margin;  // beta times their difference, under the divergence
  Dual margin_per_token;
  Dual nll;
  double beta;
  double smoothing;
  double tau;
};

// Which options a loss takes besides beta.
enum class Takes { kNothing, kDivergence, kDivergenceAndSmoothing };

struct LossType {
  std::string_view name;
  Dual (*of)(const Terms&);
  Takes takes = Takes::kDivergence;

  bool is_smoothed() const { return takes == Takes::kDivergenceAndSmoothing; }
};

Dual exo_pair(const Terms& t) {
  return sigmoid(t.margin) * (log_sigmoid(t.margin) - std::log1p(-t.smoothing)) +
         sigmoid(-t.margin) * (log_sigmoid(-t.margin) - std::log(t.smoothing));
}

Dual nca_pair(const Terms& t) {
  return -log_sigmoid(t.beta * t.chosen) -
         (log_sigmoid(-t.beta * t.chosen) + log_sigmoid(-t.beta * t.rejected)) / 2;
}

Dual discopop(const Terms& t) {
  const Dual share = sigmoid(t.margin / t.tau);
  return share * exponential(-t.margin) - (1 - share) * log_sigmoid(t.margin);
}

// The logarithm of sigmoid(z) + a * sigmoid(-z) is that of sigmoid(z) / sigmoid(z - log(a)).
Dual udpo(const Terms& t) {
  const double odds = t.smoothing / (1 - t.smoothing);
  const Dual log_probability =
      log_sigmoid(t.margin) - (odds > 0 ? log_sigmoid(t.margin - std::log(odds)) : 0);
  return -(1 + std::sqrt(odds)) / (1 - std::sqrt(odds)) * log_probability;
}

constexpr auto kLossTypes = std::to_array<LossType>({
    {"sigmoid", [](const Terms& t) { return logistic_loss(t.margin, t.smoothing); },
     Takes::kDivergenceAndSmoothing},
    {"sigmoid_norm", [](const Terms& t) { return -log_sigmoid(t.margin_per_token); }},
    {"hinge", [](const Terms& t) { return relu(1 - t.margin); }},
    {"ipo", [](const Terms& t) { return square((t.margin_per_token - 0.5) / t.beta); }},
    {"robust",
     [](const Terms& t) {
       return (t.smoothing * log_sigmoid(-t.margin) - (1 - t.smoothing) * log_sigmoid(t.margin)) /
              (1 - 2 * t.smoothing);
     },
     Takes::kDivergenceAndSmoothing},
    {"exo_pair", exo_pair, Takes::kDivergenceAndSmoothing},
    {"udpo", udpo, Takes::kDivergenceAndSmoothing},
    {"discopop", discopop},
    {"sft", [](const Terms& t) { return t.nll; }},
    {"nca_pair", nca_pair, Takes::kNothing},
    {"bco_pair",
     [](const Terms& t) { return -log_sigmoid(t.beta * t.chosen) - log_sigmoid(-t.beta * t.rejected); },
     Takes::kNothing},
    {"sppo_hard",
     [](const Terms& t) { return square(t.chosen - 0.5 / t.beta) + square(t.rejected + 0.5 / t.beta); },
     Takes::kNothing},
    {"apo_zero", [](const Terms& t) { return sigmoid(-t.beta * t.chosen) + sigmoid(t.beta * t.rejected); },
     Takes::kNothing},
    {"apo_down", [](const Terms& t) { return sigmoid(t.beta * t.chosen) + sigmoid(-t.margin); },
     Takes::kNothing},
});

const LossType& loss_named(const std::string& name) {
  const auto* const found = std::ranges::find(kLossTypes, ascii_lower(name), &LossType::name);
  if (found != kLossTypes.end()) return *found;
  std::vector<std::string_view> known(kLossTypes.size());
  std::ranges::transform(kLossTypes, known.begin(), &LossType::name);
  const bool spans_pairs = name.starts_with("aot") || name == "kto_pair";
  reject("loss_type has \"{}\", which {}. Choose from {}.", name,
         spans_pairs ? "compares the pairs on one device, so that its result would depend on the ranks"
                     : "is no loss of dpo",
         fmt::join(known, ", "));
}

class Dpo final : public PreferenceLoss {
 public:
  explicit Dpo(const PreferenceOptions& options) : options_(options) {
    const Words names = options.loss_type.empty() ? Words{"sigmoid"} : options.loss_type;
    if (!options.loss_weights.empty() && options.loss_weights.size() != names.size())
      reject("loss_weights has {} numbers, and loss_type {} names. Give one for each.",
             options.loss_weights.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i)
      parts_.push_back({&loss_named(names[i]),
                        options.loss_weights.empty() ? 1 : parse_real(options.loss_weights[i]).value_or(1)});
    if (options.rpo_alpha > 0) parts_.push_back({&loss_named("sft"), options.rpo_alpha.value_or(0)});
    reject_options_that_clash();
  }

  Needs needs() const override { return {.reference = true, .tail_weight = options_.ld_alpha.value_or(1)}; }

  Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const override {
    const Variables model(scores);
    const double beta = options_.beta;
    const Dual chosen = model.first - row.reference[0];
    const Dual rejected = model.second - row.reference[1];
    const auto per_token = [&](const Dual& sum, int answer) {
      return sum / static_cast<double>(row.answer_targets[answer]);
    };
    const Terms terms{
        .chosen = chosen,
        .rejected = rejected,
        .margin = beta * (diverged(chosen) - diverged(rejected)),
        .margin_per_token = beta * (per_token(diverged(chosen), 0) - per_token(diverged(rejected), 1)),
        .nll = has("sft") ? nll(row, scores, figures) : 0,
        .beta = beta,
        .smoothing = options_.label_smoothing,
        .tau = options_.discopop_tau};
    Dual loss;
    for (const auto& [type, weight] : parts_) loss = loss + weight * type->of(terms);

    figures.add_rewards(beta * chosen.value, beta * rejected.value);
    for (const int answer : {0, 1}) {
      const AnswerScores& own = scores.answers[answer];
      add_answer(answer == 0, own.score, own, row.answer_targets[answer], figures);
      if (options_.use_weighting)
        loss = loss * exponential(per_token(own.log_probability - own.log_sums_of_squares, answer));
    }
    return loss;
  }

 private:
  struct Part {
    const LossType* type;
    double weight;
  };

  bool has(std::string_view name) const {
    return std::ranges::any_of(parts_, [&](const Part& part) { return part.type->name == name; });
  }

  void reject_options_that_clash() const {
    if (options_.label_smoothing > 0 && std::ranges::none_of(parts_, &LossType::is_smoothed, &Part::type))
      reject("label_smoothing applies only to the losses sigmoid, robust, exo_pair and udpo. Leave it out.");
    if (options_.label_smoothing == 0 && has("exo_pair"))
      reject("the loss exo_pair needs label_smoothing above 0. Its paper takes 0.001.");
    if (options_.use_weighting && has("sft"))
      reject("use_weighting weighs pairs, and the loss sft is a mean over tokens. Leave one of them out.");
    for (const Part& part : parts_) {
      if (options_.f_divergence_type != Divergence::kReverseKl && part.type->takes == Takes::kNothing)
        reject("the loss {} is defined only for the f_divergence_type reverse_kl. Leave one of them out.",
               part.type->name);
    }
  }

  Dual diverged(const Dual& log_ratio) const {
    const double power = options_.f_alpha_divergence_coef - 1;
    if (options_.f_divergence_type == Divergence::kForwardKl) return 1 - exponential(-log_ratio);
    if (options_.f_divergence_type == Divergence::kJensenShannon)
      return std::numbers::ln2 + log_sigmoid(log_ratio);
    if (options_.f_divergence_type == Divergence::kReverseKl || std::abs(power) < 1e-6) return log_ratio;
    constexpr double kLargestExponent = 80;  // TRL's, which keeps the result within float32
    return (exponential(power * log_ratio.value > kLargestExponent ? kLargestExponent : power * log_ratio) -
            1) /
           power;
  }

  PreferenceOptions options_;
  std::vector<Part> parts_;
};

}  // namespace

extern const TaskType kDpo = answer_task_type<Dpo>(
    "dpo",
    "beta loss_type loss_weights label_smoothing ref_model ld_alpha rpo_alpha f_divergence_type "
    "f_alpha_divergence_coef use_weighting discopop_tau");

}  // namespace ringtune
