#include "core/optim/lr_scheduler.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/options/value_words.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using enum LrSchedulerType;

std::string_view arguments_of(LrSchedulerType shape) {
  switch (shape) {
    case kCosine:
    case kCosineWithRestarts:
      return "num_cycles";
    case kPolynomial:
      return "lr_end power";
    case kInverseSqrt:
      return "timescale";
    case kCosineWithMinLr:
      return "min_lr min_lr_rate num_cycles";
    case kCosineWarmupWithMinLr:
      return "min_lr min_lr_rate num_cycles warmup_lr_rate";
    case kWarmupStableDecay:
      return "num_decay_steps num_stable_steps warmup_type decay_type min_lr_ratio num_cycles";
    default:
      return "";
  }
}

}  // namespace

int64_t steps_from(double count_or_share, int64_t total_steps) {
  return static_cast<int64_t>(
      count_or_share < 1 ? std::ceil(count_or_share * static_cast<double>(total_steps)) : count_or_share);
}

LrScheduler::LrScheduler(const OptimizerOptions& options, int64_t total_steps)
    : peak_(options.learning_rate),
      shape_(options.lr_scheduler_type),
      warmup_steps_(shape_ == LrSchedulerType::kConstant ? 0 : steps_from(options.warmup_steps, total_steps)),
      total_steps_(total_steps) {
  take_arguments(options.lr_scheduler_kwargs);
  const bool has_floor = shape_ == kCosineWithMinLr || shape_ == kCosineWarmupWithMinLr;
  if (has_floor && arguments_.contains("min_lr") == arguments_.contains("min_lr_rate"))
    reject(
        "this lr_scheduler_type needs either min_lr or min_lr_rate in lr_scheduler_kwargs. Give one of "
        "them.");
  if (shape_ == kWarmupStableDecay && !arguments_.contains("num_decay_steps"))
    reject("warmup_stable_decay needs num_decay_steps in lr_scheduler_kwargs. Add it.");
  floor_ = argument("min_lr_rate", argument("min_lr_ratio", peak_ > 0 ? argument("min_lr", 0) / peak_ : 0));
  if (floor_ > 1 || argument("lr_end", 0) > peak_)
    reject("lr_scheduler_kwargs: the lowest rate is above learning_rate. Lower it.");
}

void LrScheduler::take_arguments(const std::vector<std::string>& entries) {
  const std::string_view known = arguments_of(shape_);
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.find('='));
    const std::string value = entry.substr(std::min(name.size() + 1, entry.size()));
    if (!is_among(name, known)) {
      reject("lr_scheduler_kwargs has {}, and this lr_scheduler_type takes {}. Correct one of them.", name,
             known.empty() ? "nothing" : known);
    }
    if (name.ends_with("_type") && !is_among(value, "linear cosine 1-sqrt"))
      reject("lr_scheduler_kwargs: {} is \"{}\", but must be linear, cosine or 1-sqrt.", name, value);
    const double least = name == "timescale" ? 1 : 0;
    if (!name.ends_with("_type") && parse_real(value).value_or(-1) < least)
      reject("lr_scheduler_kwargs: {} is \"{}\", but must be a number of at least {}.", name, value, least);
    arguments_[name] = value;
  }
}

double LrScheduler::argument(const char* name, double otherwise) const {
  const auto found = arguments_.find(name);
  return found == arguments_.end() ? otherwise : parse_real(found->second).value_or(otherwise);
}

// These three give shares of the peak.
double LrScheduler::warming_up(double done) const {
  const auto warmup = static_cast<double>(warmup_steps_);
  if (shape_ == kCosineWarmupWithMinLr) {
    if (!arguments_.contains("warmup_lr_rate")) return (done + 1) / warmup;
    return std::lerp(argument("warmup_lr_rate", 0), 1, done / std::max(1.0, warmup - 1));
  }
  const std::string type = arguments_.contains("warmup_type") ? arguments_.at("warmup_type") : "linear";
  double share = done / warmup;
  if (type == "cosine") share = (1 - std::cos(std::numbers::pi * share)) / 2;
  if (type == "1-sqrt") share = 1 - std::sqrt(1 - share);
  return std::lerp(floor_, 1, share);
}

double LrScheduler::cosine(double progress) const {
  return std::lerp(floor_, 1,
                   (1 + std::cos(2 * std::numbers::pi * argument("num_cycles", 0.5) * progress)) / 2);
}

double LrScheduler::stable_then_decaying(double after_warmup) const {
  const double decay = argument("num_decay_steps", 0);
  const double stable =
      argument("num_stable_steps", static_cast<double>(total_steps_ - warmup_steps_) - decay);
  if (after_warmup < stable) return 1;
  if (after_warmup >= stable + decay) return floor_;
  const double progress = (after_warmup - stable) / std::max(1.0, decay);
  const std::string type = arguments_.contains("decay_type") ? arguments_.at("decay_type") : "cosine";
  if (type == "cosine") return cosine(progress);
  return std::lerp(floor_, 1, 1 - (type == "linear" ? progress : std::sqrt(progress)));
}

double LrScheduler::after(int64_t completed_updates) const {
  const auto done = static_cast<double>(completed_updates);
  const auto warmup = static_cast<double>(warmup_steps_);
  const bool has_own_warmup = shape_ == kCosineWarmupWithMinLr || shape_ == kWarmupStableDecay;
  if (done < warmup) return has_own_warmup ? peak_ * warming_up(done) : peak_ * done / warmup;

  const double span = std::max(1.0, static_cast<double>(total_steps_) - warmup);
  const double progress = (done - warmup) / span;
  switch (shape_) {
    case kLinear:
      return peak_ * (1 - progress);
    case kCosine:
    case kCosineWithMinLr:
      return peak_ * cosine(progress);
    case kCosineWarmupWithMinLr:
      return peak_ * cosine((done - warmup + 1) / span);
    case kCosineWithRestarts:
      return peak_ * (1 + std::cos(std::numbers::pi * std::fmod(argument("num_cycles", 1) * progress, 1))) /
             2;
    case kPolynomial: {
      const double end = argument("lr_end", std::min(peak_, 1e-7));
      return end + (peak_ - end) * std::pow(1 - progress, argument("power", 1));
    }
    case kInverseSqrt: {
      const double timescale = argument("timescale", warmup > 0 ? warmup : 10'000);
      return peak_ / std::sqrt((done - warmup + timescale) / timescale);
    }
    case kWarmupStableDecay:
      return peak_ * stable_then_decaying(done - warmup);
    case kConstant:
    case kConstantWithWarmup:
      break;
  }
  return peak_;
}

}  // namespace ringtune
