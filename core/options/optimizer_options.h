#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringtune {

enum class Optim { kAdamW, kAdamW8Bit, kPagedAdamW8Bit, kPagedAdamW32Bit };
enum class LrSchedulerType {
  kLinear,
  kCosine,
  kCosineWithRestarts,
  kPolynomial,
  kConstant,
  kConstantWithWarmup,
  kInverseSqrt,
  kCosineWithMinLr,
  kCosineWarmupWithMinLr,
  kWarmupStableDecay
};
enum class AllReduceDtype { kFloat32, kBfloat16 };

struct OptimizerOptions {
  Optim optim = Optim::kAdamW;
  double learning_rate = 2e-4;
  LrSchedulerType lr_scheduler_type = LrSchedulerType::kLinear;
  std::vector<std::string> lr_scheduler_kwargs;  // each as name=value
  double warmup_steps = 0;                       // below 1: a share of all steps
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  double max_grad_norm = 1;  // 0: no clipping
  std::optional<double> router_aux_loss_coef;
  AllReduceDtype all_reduce_dtype = AllReduceDtype::kFloat32;

  bool is_8_bit() const { return optim == Optim::kAdamW8Bit || optim == Optim::kPagedAdamW8Bit; }
  bool is_paged() const { return optim == Optim::kPagedAdamW8Bit || optim == Optim::kPagedAdamW32Bit; }
};

}  // namespace ringtune
