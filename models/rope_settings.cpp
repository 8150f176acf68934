#include "models/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/config_fields.h"

namespace ringtune {
namespace {

std::string type_of(const JsonFields& rope) {
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  auto type = rope.get<std::string>(key, "default");
  if (type != "default" && type != "linear" && type != "llama3" && type != "yarn")
    rope.reject_value(key, "default, linear, llama3 or yarn: no other RoPE scaling is supported");
  return type;
}

double original_positions(const JsonFields& config, int64_t max_positions) {
  const std::string key = "original_max_position_embeddings";
  return positive_field(config, key,
                        positive_field(rope_fields(config), key, static_cast<double>(max_positions)));
}

// Long waves are slowed by `factor`, short ones are kept, and those between are blended.
double llama3_multiplier(const JsonFields& rope, double context, double frequency) {
  const double low = positive_field(rope, "low_freq_factor");
  const double high = positive_field(rope, "high_freq_factor");
  if (high <= low) rope.reject_value("high_freq_factor", "above low_freq_factor");
  const double waves = context * frequency / (2 * std::numbers::pi);
  return std::lerp(1 / positive_field(rope, "factor"), 1.0,
                   std::clamp((waves - low) / (high - low), 0.0, 1.0));
}

// YaRN scales like llama3_multiplier, but blends by the pair's index, and makes the scores larger.
class Yarn {
 public:
  Yarn(const JsonFields& rope, double context, double theta, int64_t rotary_size, int64_t max_positions)
      : factor_(positive_field(rope, "factor", static_cast<double>(max_positions) / context)) {
    const auto size = static_cast<double>(rotary_size);
    const auto pair_that_turns = [&](double times) {
      return size / 2 * std::log(context / (2 * std::numbers::pi * times)) / std::log(theta);
    };
    const double first = pair_that_turns(positive_field(rope, "beta_fast", 32));
    const double last = pair_that_turns(positive_field(rope, "beta_slow", 1));
    const bool whole = rope.get("truncate", true);
    first_ = std::max(whole ? std::floor(first) : first, 0.0);
    span_ = std::min(whole ? std::ceil(last) : last, size - 1) - first_;
    if (span_ == 0) span_ = 0.001;

    const auto gain = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor_, 1.0)); };
    const double above = rope.get("mscale", 0.0);
    const double below = rope.get("mscale_all_dim", 0.0);
    amplitude_ = positive_field(rope, "attention_factor",
                                above != 0 && below != 0 ? gain(above) / gain(below) : gain(1));
  }

  double amplitude() const { return amplitude_; }
  double multiplier(int64_t pair) const {
    return std::lerp(1.0, 1 / factor_, std::clamp((static_cast<double>(pair) - first_) / span_, 0.0, 1.0));
  }

 private:
  double factor_;
  double first_;
  double span_;
  double amplitude_;
};

}  // namespace

// transformers 4's field replaces version 5's entirely, theta included.
JsonFields rope_fields(const JsonFields& config) {
  return config.child(config.child("rope_scaling").json().empty() ? "rope_parameters" : "rope_scaling");
}

RopeSettings rope_settings(const JsonFields& config, int64_t rotary_size, int64_t max_positions) {
  const JsonFields rope = rope_fields(config);
  for (const auto& [key, value] : rope.json().items()) {
    if (value.is_object())
      rope.reject_value(key, "a plain setting: RoPE that differs between layers is not supported");
  }
  const std::string type = type_of(rope);
  const double theta = positive_field(rope, "rope_theta", positive_field(config, "rope_theta", 10'000));
  const double context = original_positions(config, max_positions);
  std::optional<Yarn> yarn;
  if (type == "yarn") yarn.emplace(rope, context, theta, rotary_size, max_positions);

  RopeSettings settings{.amplitude = yarn ? yarn->amplitude() : 1};
  for (int64_t pair = 0; pair < rotary_size / 2; ++pair) {
    // This is computed in float32, as transformers does: the last bit shows at distant positions.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotary_size);
    double frequency = 1 / std::pow(static_cast<float>(theta), exponent);
    if (type == "linear") frequency /= positive_field(rope, "factor");
    if (type == "llama3") frequency *= llama3_multiplier(rope, context, frequency);
    if (yarn) frequency *= yarn->multiplier(pair);
    settings.inverse_frequencies.push_back(static_cast<float>(frequency));
  }
  return settings;
}

int64_t reachable_positions(const JsonFields& config, int64_t max_positions) {
  const JsonFields rope = rope_fields(config);
  if (type_of(rope) != "yarn") return max_positions;
  const double stretched = original_positions(config, max_positions) * positive_field(rope, "factor", 1);
  return std::max(max_positions, static_cast<int64_t>(std::min<double>(stretched, kLargestSize)));
}

}  // namespace ringtune
