#pragma once

#include <optional>

#include "core/support/json.h"
#include "kernels/ops/gelu.h"

namespace ringtune {

// This bound keeps products of sizes within 64 bits.
inline constexpr int64_t kLargestSize = 16'777'216;

// The config, with its family's defaults for the fields that it lacks. A field that is null stays null.
inline JsonFields with_defaults(const JsonFields& config, std::string_view defaults) {
  Json all = Json::parse(defaults);
  all.update(config.json());
  return {std::move(all), config.place()};
}

// A width or a count from config.json.
inline int64_t size_field(const JsonFields& config, const std::string& key,
                          std::optional<int64_t> fallback = {}, int64_t most = kLargestSize) {
  const int64_t size = fallback ? config.get(key, *fallback) : config.require<int64_t>(key);
  if (size < 1 || size > most) config.reject_value(key, fmt::format("from 1 to {}", most));
  return size;
}

inline double positive_field(const JsonFields& config, const std::string& key,
                             std::optional<double> fallback = {}) {
  const double value = fallback ? config.get(key, *fallback) : config.require<double>(key);
  if (value <= 0) config.reject_value(key, "above 0");
  return value;
}

inline double probability_field(const JsonFields& config, const std::string& key, double fallback = 0) {
  const double value = config.get(key, fallback);
  if (value < 0 || value >= 1) config.reject_value(key, "at least 0 and below 1");
  return value;
}

inline int32_t token_field(const JsonFields& config, const std::string& key, int64_t fallback,
                           int64_t vocabulary) {
  const int64_t id = config.get(key, fallback);
  if (id < 0 || id >= vocabulary) config.reject_value(key, "an id below vocab_size");
  return static_cast<int32_t>(id);
}

inline GeluForm gelu_field(const JsonFields& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.get(key, fallback);
  if (name == "gelu" || name == "gelu_python") return GeluForm::kErf;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return GeluForm::kTanh;
  if (name == "relu") return GeluForm::kRelu;
  config.reject_value(key, "gelu, gelu_new or relu: no other activation is supported");
}

// Checks a setting that changes the arithmetic, and of which one value is implemented.
template <class T>
void require_value(const JsonFields& config, const std::string& key, const T& implemented) {
  if (config.get(key, implemented) != implemented) {
    config.reject_value(key, fmt::format("{}: no other value is supported", Json(implemented).dump()));
  }
}

}  // namespace ringtune
