#pragma once

#include "core/layers/norms.h"

// From fused products to attention's heads. Each backward pass reuses its input's memory.
namespace ringtune {

struct HeadCounts {
  int64_t query;
  int64_t key_value;
  int64_t size;

  int64_t query_width() const { return query * size; }
  int64_t key_width() const { return key_value * size; }
  int64_t fused_width() const { return query_width() + 2 * key_width(); }
};

// Each is [tokens, heads, head_size].
struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

// Splits a fused q/k/v product into views. With no query heads in `counts`, a fused k/v product.
Heads split_heads(const Pass& pass, const Tensor& fused, const HeadCounts& counts);

struct RopeSettings {
  std::vector<float> inverse_frequencies;
  double amplitude = 1;
  // These two reach beyond the length that the model was first trained on.
  int64_t original_positions = 0;
  std::vector<float> long_inverse_frequencies;  // LongRoPE's, for all of a sequence that is longer
  double query_growth = 0;  // queries grow by this times log(1 + floor(position / original_positions))
};

// The rotary embedding's angles for one micro-batch, shared by all blocks: float32 [tokens, rotary_size / 2].
struct RotaryEmbedding {
  RotaryEmbedding(const Pass& pass, const RopeSettings& settings);

  Tensor cos;
  Tensor sin;
  Tensor query_scales;  // [tokens, 1, 1]; undefined where all are 1
};

// RMSNorm over each query head and each key head. Both have the same epsilon and offset.
struct HeadNorms {
  RmsNorm query;
  RmsNorm key;
};

// Splits a fused q/k/v product, normalises its queries and keys if there are norms, and rotates them.
// `counts` may leave out the queries, or the keys and values.
Heads split_and_rotate(const Pass& pass, const Tensor& qkv, const HeadCounts& counts,
                       const RotaryEmbedding& rotation, const std::optional<HeadNorms>& norms);

}  // namespace ringtune
