#include "models/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/support/words.h"
#include "models/config_fields.h"

namespace ringtune {
namespace {

std::string type_of(const JsonFields& rope) {
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  auto type = rope.get<std::string>(key, "default");
  if (!is_among(type, "default linear llama3 longrope proportional yarn"))
    rope.reject_value(
        key, "default, linear, llama3, longrope, proportional or yarn: no other RoPE scaling is supported");
  return type;
}

double original_positions(const JsonFields& config, int64_t max_positions) {
  const std::string key = "original_max_position_embeddings";
  return positive_field(config, key,
                        positive_field(rope_fields(config), key, static_cast<double>(max_positions)));
}

int64_t rotated_size(const JsonFields& config, int64_t head_size, std::optional<double> default_share) {
  const std::string key = "partial_rotary_factor";
  const JsonFields rope = rope_fields(config);
  const JsonFields& holder = rope.has(key) ? rope : config;
  if (!default_share) require_value(holder, key, 1.0);

  const double share = positive_field(holder, key, default_share.value_or(1));
  const auto size = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  if (share > 1 || size == 0 || size % 2 != 0)
    holder.reject_value(key, "a share of each head that is whole pairs");
  return size;
}

std::vector<float> divided_by(const JsonFields& rope, const std::string& key,
                              std::vector<float> frequencies) {
  const Json factors = rope.json().value(key, Json());
  const auto is_positive = [](const Json& factor) { return factor.is_number() && factor > 0; };
  if (!factors.is_array() || factors.size() != frequencies.size() ||
      !std::ranges::all_of(factors, is_positive))
    rope.reject_value(key, fmt::format("a list of {} numbers above 0", frequencies.size()));
  for (size_t pair = 0; pair < frequencies.size(); ++pair) frequencies[pair] /= factors[pair].get<float>();
  return frequencies;
}

// LongRoPE has a factor for each frequency, and another set of them for long sequences.
void apply_longrope(const JsonFields& rope, double context, int64_t max_positions, RopeSettings& settings) {
  settings.long_inverse_frequencies = divided_by(rope, "long_factor", settings.inverse_frequencies);
  settings.inverse_frequencies = divided_by(rope, "short_factor", settings.inverse_frequencies);
  const double factor = positive_field(rope, "factor", static_cast<double>(max_positions) / context);
  settings.amplitude = positive_field(rope, "attention_factor",
                                      factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(context)));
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

JsonFields rope_of_layer_type(const JsonFields& config, const std::string& layer_type, double theta,
                              bool is_scaled) {
  Json rope = config.child("rope_parameters").child(layer_type).json();
  if (is_scaled) rope.update(config.child("rope_scaling").json());
  rope.emplace("rope_theta", theta);
  return {{{"rope_parameters", rope}}, fmt::format("{}, for {}", config.place(), layer_type)};
}

RopeSettings rope_settings(const JsonFields& config, int64_t head_size, int64_t max_positions,
                           std::optional<double> default_share) {
  const JsonFields rope = rope_fields(config);
  for (const auto& [key, value] : rope.json().items()) {
    if (value.is_object())
      rope.reject_value(key, "a plain setting: RoPE that differs between layers is not supported");
  }
  const std::string type = type_of(rope);
  const int64_t rotated = rotated_size(config, head_size, default_share);
  // This type pairs all of a head's dimensions, and leaves the last pairs still.
  const int64_t rotary_size = type == "proportional" ? head_size : rotated;
  const double theta = positive_field(rope, "rope_theta", positive_field(config, "rope_theta", 10'000));
  const double context = original_positions(config, max_positions);
  std::optional<Yarn> yarn;
  if (type == "yarn") yarn.emplace(rope, context, theta, rotary_size, max_positions);

  RopeSettings settings{
      .amplitude = yarn ? yarn->amplitude() : 1,
      .original_positions = static_cast<int64_t>(std::clamp<double>(context, 1, kLargestSize))};
  for (int64_t pair = 0; pair < rotary_size / 2; ++pair) {
    // This is computed in float32, as transformers does: the last bit shows at distant positions.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotary_size);
    double frequency = 1 / std::pow(static_cast<float>(theta), exponent);
    if (type == "linear") frequency /= positive_field(rope, "factor");
    if (type == "proportional")
      frequency = 2 * pair < rotated ? frequency / positive_field(rope, "factor", 1) : 0;
    if (type == "llama3") frequency *= llama3_multiplier(rope, context, frequency);
    if (yarn) frequency *= yarn->multiplier(pair);
    settings.inverse_frequencies.push_back(static_cast<float>(frequency));
  }
  if (type == "longrope") apply_longrope(rope, context, max_positions, settings);
  return settings;
}

int64_t reachable_positions(const JsonFields& config, int64_t max_positions) {
  const JsonFields rope = rope_fields(config);
  if (type_of(rope) != "yarn") return max_positions;
  const double stretched = original_positions(config, max_positions) * positive_field(rope, "factor", 1);
  return std::max(max_positions, static_cast<int64_t>(std::min<double>(stretched, kLargestSize)));
}

}  // namespace ringtune
