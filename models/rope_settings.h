#pragma once

#include "core/layers/heads.h"

// The rotary embedding, from a config that transformers 4 or 5 wrote.
namespace ringtune {

class JsonFields;

JsonFields rope_fields(const JsonFields& config);
// Without a `default_share`, the family always rotates whole heads.
RopeSettings rope_settings(const JsonFields& config, int64_t head_size, int64_t max_positions,
                           std::optional<double> default_share = {});
// People turn yarn on without raising max_position_embeddings.
int64_t reachable_positions(const JsonFields& config, int64_t max_positions);

}  // namespace ringtune
