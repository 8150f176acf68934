#pragma once

#include <array>

#include "core/layers/router.h"
#include "models/decoder_parts.h"

namespace ringtune {

struct ExpertsConfig {
  int64_t width;
  int64_t inner_width;
  int64_t count;
  int64_t per_token;
};

// Reads how many experts there are, and how many a token goes to.
ExpertsConfig experts_config(const DecoderConfig& config, const std::string& inner_width_key,
                             const std::string& count_key, const std::string& per_token_key);

// A router, and the experts that it chooses from.
class SparseMlp final : public FeedForward {
 public:
  struct Config {
    ExpertsConfig experts;
    bool renormalises = true;
    int64_t shared_width = 0;  // above 0, every token also goes through a gated expert of this width
    // Files have each expert's gate, up and down under these names, in this module of the block.
    std::string stored_module = "mlp";
    std::array<std::string, 3> stored_names{"gate_proj", "up_proj", "down_proj"};
    bool lora_takes_stored_names = true;  // as peft does for this family
  };

  SparseMlp(Layers& layers, const std::string& prefix, const Config& config);

  Tensor operator()(const Pass& pass, const Tensor& x, const Tensor& residual) const override;
  int64_t input_room() const override { return shared_expert_ ? shared_expert_->input_room() : 0; }
  Cost cost() const override;

 private:
  bool renormalises_;
  const Linear& gate_;
  Experts experts_;
  std::optional<GatedMlp> shared_expert_;
  const Linear* shared_expert_gate_ = nullptr;
};

// What choose_experts and the sorting hold for a token.
inline Cost routing_cost(int64_t experts) { return {.kept = 2 * experts, .working_bytes = 12 * experts}; }

}  // namespace ringtune
