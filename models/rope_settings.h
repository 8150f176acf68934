#pragma once

#include "core/layers/heads.h"

// The rotary embedding, from a config that transformers 4 or 5 wrote.
namespace ringtune {

class JsonFields;

JsonFields rope_fields(const JsonFields& config);
// A config that has only the RoPE of one type of layer. `theta` is its default, and `is_scaled` says whether
// an older config's rope_scaling applies to it.
JsonFields rope_of_layer_type(const JsonFields& config, const std::string& layer_type, double theta,
                              bool is_scaled);
// Without a `default_share`, the family always rotates whole heads.
RopeSettings rope_settings(const JsonFields& config, int64_t head_size, int64_t max_positions,
                           std::optional<double> default_share = {});
// How long a sequence may be. People turn YaRN on without raising max_position_embeddings.
int64_t reachable_positions(const JsonFields& config, int64_t max_positions);

}  // namespace ringtune
