#pragma once

#include <cmath>
#include <string>

#include "core/layers/block_cost.h"
#include "core/layers/dropout.h"
#include "core/layers/heads.h"

namespace ringtune {

// All that tells one kind of attention from another.
struct AttentionSpec {
  enum class Kind { kBidirectional, kCausal, kCross };

  Kind kind;
  HeadCounts heads;
  double dropout = 0;
  int64_t window = 0;  // above 0, a query sees only the keys that are less than this far from it
  float scale = 1 / std::sqrt(static_cast<float>(heads.size));  // of the scores
  float soft_cap = 0;   // above 0, a score s becomes soft_cap * tanh(s / soft_cap)
  std::string keys_of;  // the module whose keys and values it shares, if it has none of its own
  bool has_bias = false;
};

// Scaled dot-product attention.
class Attention {
 public:
  Attention(std::string module, const AttentionSpec& spec)
      : module_(std::move(module)), spec_(spec), dropout_(module_, spec.dropout) {}

  const HeadCounts& heads() const { return spec_.heads; }

  // Each of the pass's sequences attends to the one with the same index in `keys`, which for self-attention
  // are the pass's own. Keys and values are undefined when they are all in the cache. `bias` has a
  // PositionBias's values. Returns [tokens, heads * head_size].
  Tensor operator()(const Pass& pass, const Heads& heads, const PackedSequences& keys,
                    const Tensor& bias = {}) const;

  BlockCost::AttentionShape shape() const {
    return {heads().query,
            heads().key_value,
            heads().size,
            dropout_.drops_in_training(),
            spec_.window,
            spec_.soft_cap > 0 || spec_.has_bias,
            spec_.kind == AttentionSpec::Kind::kCausal};
  }

 private:
  Tensor from_cache(const Compute& compute, const Tensor& query, const CacheAccess& access,
                    const Tensor& bias) const;

  std::string module_;
  AttentionSpec spec_;
  DropoutSite dropout_;
};

}  // namespace ringtune
