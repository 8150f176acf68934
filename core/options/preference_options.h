#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringtune {

enum class Divergence { kReverseKl, kForwardKl, kJensenShannon, kAlpha };

struct PreferenceOptions {
  double beta = 0.1;
  std::vector<std::string> loss_type;  // empty: the task's first
  std::vector<std::string> loss_weights;
  double label_smoothing = 0;
  bool disable_dropout = true;
  std::string ref_model;

  std::optional<double> ld_alpha;
  std::optional<double> rpo_alpha;
  Divergence f_divergence_type = Divergence::kReverseKl;
  double f_alpha_divergence_coef = 0.5;
  bool use_weighting = false;
  double discopop_tau = 0.05;

  double cpo_alpha = 1;
  double simpo_gamma = 0.5;
  double alpha = 0;

  double desirable_weight = 1;
  double undesirable_weight = 1;

  std::optional<double> center_rewards_coefficient;
};

}  // namespace ringtune
