#pragma once

#include <cstdint>
#include <optional>

namespace ringtune {

// What is unset comes from the model's generation_config.json.
struct GenerationOptions {
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> min_new_tokens;
  std::optional<int64_t> generation_max_length;
  std::optional<int64_t> num_beams;
  std::optional<bool> do_sample;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::optional<int64_t> no_repeat_ngram_size;
  std::optional<double> length_penalty;
};

}  // namespace ringtune
