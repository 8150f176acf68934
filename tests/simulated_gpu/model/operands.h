#pragma once

#include <algorithm>

#include "kernels/ops/ops.h"
#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/report.h"

// The memory that each op reads and writes.
namespace ringtune::simulated_gpu {

// Checks each pointer that it is shown, and turns it to the shadow.
class Operands {
 public:
  struct Extent {
    int64_t bytes;  // of a row
    int64_t rows = 1;
    int64_t stride = 0;
  };

  Operands(const char* op, Stream stream) : op_(op), stream_(stream) {}

  template <class T>
  void reads(const char* name, T*& pointer, Extent extent) {
    pointer = reinterpret_cast<T*>(use(name, pointer, extent, Use::kRead).data());
  }
  template <class T>
  void writes(const char* name, T*& pointer, Extent extent) {
    const Bytes shadow = use(name, pointer, extent, Use::kWrite);
    if (!computes()) fill_with_zeros(shadow);
    pointer = reinterpret_cast<T*>(shadow.data());
  }
  template <class T>
  void updates(const char* name, T*& pointer, Extent extent) {
    moved_bytes_ += extent.rows * extent.bytes;
    writes(name, pointer, extent);
  }

  int64_t moved_bytes() const { return moved_bytes_; }

 private:
  Bytes use(const char* name, const void* pointer, Extent extent, Use kind) {
    moved_bytes_ += extent.rows * extent.bytes;
    const Bytes memory = bytes_at(pointer, (extent.rows - 1) * extent.stride + extent.bytes);
    return use_on_device(stream_, memory, kind, fmt::format("{}'s {}", op_, name));
  }

  const char* op_;
  Stream stream_;
  int64_t moved_bytes_ = 0;
};

template <class Kind>
Operands::Extent matrix(const Kind& op, int64_t widths = 1) {
  return {op.rows * op.width * widths * size_of(op.dtype)};
}

template <class Kind>
Operands::Extent strided_output(const Kind& op) {
  return {op.width * size_of(op.dtype), op.rows, op.output_stride * size_of(op.dtype)};
}

inline Operands::Extent floats(int64_t count) { return {4 * count}; }

inline void declare(DropoutMask& mask, int64_t rows, Operands& op) {
  if (mask.probability > 0) op.reads("token_keys", mask.token_keys, {8 * rows});
}

inline void declare_without_moments(AdamW& adamw, Operands& op) {
  op.updates("parameters", adamw.parameters, floats(adamw.count));
  op.updates("gradients", adamw.gradients, floats(adamw.count));
  if (adamw.compute_copy) op.writes("compute_copy", adamw.compute_copy, {adamw.count * size_of(adamw.dtype)});
  op.reads("step", adamw.step, {sizeof(AdamWStep)});
  op.reads("scaled_norm", adamw.scaled_norm, floats(1));
}

inline void declare(AdamW& adamw, Operands& op) {
  declare_without_moments(adamw, op);
  op.updates("first_moments", adamw.first_moments, floats(adamw.count));
  op.updates("second_moments", adamw.second_moments, floats(adamw.count));
}

inline void declare(AdamW8Bit& adamw, Operands& op) {
  const int64_t count = adamw.common.count;
  declare_without_moments(adamw.common, op);
  op.updates("first_codes", adamw.first_codes, {count});
  op.updates("second_codes", adamw.second_codes, {count});
  op.updates("first_scales", adamw.first_scales, floats(divide_up(count, kAdamWBlock)));
  op.updates("second_scales", adamw.second_scales, floats(divide_up(count, kAdamWBlock)));
  op.reads("levels", adamw.levels, floats(int64_t{2} * kAdamWLevels));
}

inline void declare(CachedAttention& attention, Operands& op) {
  const int64_t element = size_of(attention.dtype);
  const int64_t head = attention.head_size * element;
  op.reads("query", attention.query,
           {attention.heads * head, attention.rows, attention.query_stride * element});
  op.reads("offsets", attention.offsets, {4 * (attention.rows + 1)});
  const int64_t listed = attention.offsets[attention.rows];
  op.reads("lists", attention.lists, {4 * listed});
  const int64_t slots = listed == 0 ? 0 : 1 + std::ranges::max(std::span(attention.lists, listed));
  op.reads("keys", attention.keys, {slots * attention.key_heads * head});
  op.reads("values", attention.values, {slots * attention.key_heads * head});
  if (attention.bias.values)
    op.reads("bias", attention.bias.values, floats(attention.heads * (2 * attention.bias.reach + 1)));
  op.writes("output", attention.output, {attention.rows * attention.heads * head});
}

inline void declare(CausalConv& conv, Operands& op) {
  op.reads("input", conv.input, matrix(conv));
  op.reads("weights", conv.weights, {conv.taps * conv.width * size_of(conv.dtype)});
  op.reads("positions", conv.positions, {8 * conv.rows});
  op.writes("output", conv.output, matrix(conv));
}

inline void declare(DeltaRule& rule, Operands& op) {
  using enum DeltaRule::Stage;
  const DeltaHeads& heads = rule.heads;
  const Operands::Extent fused{rule.tokens * heads.fused_width() * size_of(rule.dtype)};
  const Operands::Extent values{rule.tokens * heads.value_width() * size_of(rule.dtype)};
  const Operands::Extent rates = floats(rule.tokens * heads.values);
  const Operands::Extent saved = floats(rule.tokens * rule.saved_floats());
  const Operands::Extent between_chunks = floats(rule.boundaries() * heads.state_floats());
  const Operands::Extent at_ends = floats(rule.sequences * heads.state_floats());
  op.reads("chunks", rule.chunks, {rule.chunk_count * int64_t{sizeof(DeltaChunk)}});
  op.reads("first_chunks", rule.first_chunks, {8 * (rule.sequences + 1)});
  op.reads("qkv", rule.qkv, fused);
  op.reads("beta", rule.beta, rates);
  if (rule.stage == kPrepare) {
    op.reads("log_decay", rule.log_decay, rates);
    op.writes("saved", rule.saved, saved);
    return;
  }
  op.writes("scratch", rule.scratch, floats(rule.tokens * rule.scratch_floats()));
  if (rule.stage == kScan) {
    op.writes("saved", rule.saved, saved);
    op.writes("output", rule.output, values);
    if (rule.boundaries() > 0) op.writes("states", rule.states, between_chunks);
    if (rule.first_states) op.reads("first_states", rule.first_states, at_ends);
    if (rule.last_states) op.writes("last_states", rule.last_states, at_ends);
    return;
  }
  op.reads("saved", rule.saved, saved);
  op.writes("grad_qkv", rule.grad_qkv, fused);
  if (rule.boundaries() > 0) op.writes("grad_states", rule.grad_states, between_chunks);
  if (rule.stage == kScanBackward) {
    op.reads("grad_output", rule.grad_output, values);
    return;
  }
  if (rule.boundaries() > 0) op.reads("states", rule.states, between_chunks);
  op.writes("grad_beta", rule.grad_beta, rates);
  op.writes("grad_log_decay", rule.grad_log_decay, rates);
}

// What an op computes, where that and not its memory bounds its time. All chunks count as whole and inner.
inline int64_t float32_multiplies(const auto& /*op*/) { return 0; }
inline int64_t float32_multiplies(const DeltaRule& rule) {
  const DeltaHeads& heads = rule.heads;
  const int64_t chunk = DeltaRule::kChunk;
  const int64_t prepare =
      (heads.keys + heads.values) * chunk * heads.key_size + heads.values * chunk * chunk / 6;
  if (rule.stage == DeltaRule::Stage::kPrepare) return rule.tokens * prepare;
  const int64_t scan = 3 * heads.state_floats() + 2 * chunk * heads.value_width();
  return rule.tokens * (scan + (rule.is_scan() ? 0 : 3 * chunk * heads.key_width()));
}

inline void declare(ChooseTokens& choose, Operands& op) {
  const int64_t element = size_of(choose.dtype);
  op.reads("logits", choose.logits,
           {choose.vocabulary * element, choose.rows, choose.logits_stride * element});
  op.reads("offsets", choose.offsets, {4 * (choose.rows * ChooseTokens::kLists + 1)});
  if (choose.lists)
    op.reads("lists", choose.lists, {int64_t{4} * choose.offsets[choose.rows * ChooseTokens::kLists]});
  if (choose.keys) op.reads("keys", choose.keys, {8 * choose.rows});
  op.updates("scores", choose.scores, floats(choose.rows * choose.vocabulary));
  op.writes("choices", choose.choices, {choose.rows * choose.count * int64_t{sizeof(TokenChoice)}});
}

inline void declare(ColumnSum& sum, Operands& op) {
  op.reads("grad_output", sum.grad_output, matrix(sum));
  if (sum.input) op.reads("input", sum.input, matrix(sum));
  if (sum.mean) op.reads("mean", sum.mean, floats(sum.rows));
  if (sum.inverse_deviation) op.reads("inverse_deviation", sum.inverse_deviation, floats(sum.rows));
  op.updates("sum", sum.sum, floats(sum.width));
}

inline void declare(CrossEntropy& loss, Operands& op) {
  op.updates("logits", loss.logits, {loss.rows * loss.stride * size_of(loss.dtype)});
  op.reads("labels", loss.labels, {8 * loss.rows});
  op.reads("gradient_scale", loss.gradient_scale, floats(1));
  op.writes("losses", loss.losses, floats(loss.rows));
}

inline void declare(ScoreTokens& scoring, Operands& op) {
  op.reads("logits", scoring.logits, {scoring.rows * scoring.stride * size_of(scoring.dtype)});
  op.reads("labels", scoring.labels, {8 * scoring.rows});
  op.writes("scores", scoring.scores, {scoring.rows * int64_t{sizeof(TokenScore)}});
}

inline void declare(Dropout& dropout, Operands& op) {
  const Operands::Extent all{dropout.tokens * dropout.width * size_of(dropout.dtype)};
  op.reads("input", dropout.input, all);
  op.reads("token_keys", dropout.token_keys, {8 * dropout.tokens});
  if (dropout.add_to_output) {
    op.updates("output", dropout.output, all);
  } else {
    op.writes("output", dropout.output, all);
  }
}

inline void declare(FillUniform& fill, Operands& op) { op.writes("output", fill.output, matrix(fill)); }

inline void declare(Fp8Quantize& quantize, Operands& op) {
  op.reads("input", quantize.input, matrix(quantize));
  op.writes("codes", quantize.codes, {quantize.rows * quantize.width});
  op.writes("scales", quantize.scales, floats(quantize.rows));
}

inline void declare(GeluForward& gelu, Operands& op) {
  op.reads("input", gelu.input, matrix(gelu));
  declare(gelu.dropout, gelu.rows, op);
  op.writes("output", gelu.output, matrix(gelu));
}

inline void declare(GeluBackward& gelu, Operands& op) {
  op.reads("input", gelu.input, matrix(gelu));
  declare(gelu.dropout, gelu.rows, op);
  op.reads("grad_output", gelu.grad_output, matrix(gelu));
  op.writes("grad_input", gelu.grad_input, matrix(gelu));
}

inline void declare(L2Norm& norm, Operands& op) {
  op.reads("values", norm.values, floats(norm.count));
  op.writes("part_sums", norm.part_sums, {int64_t{8} * kL2NormParts});
  op.writes("norm", norm.norm, floats(1));
}

inline void declare(LayerNormForward& norm, Operands& op) {
  op.reads("input", norm.input, matrix(norm));
  if (norm.residual) {
    op.reads("residual", norm.residual, matrix(norm));
    declare(norm.dropout, norm.rows, op);
    op.writes("sum", norm.sum, matrix(norm));
  }
  op.reads("weight", norm.weight, {norm.width * size_of(norm.dtype)});
  op.reads("bias", norm.bias, {norm.width * size_of(norm.dtype)});
  op.writes("output", norm.output, matrix(norm));
  op.writes("mean", norm.mean, floats(norm.rows));
  op.writes("inverse_deviation", norm.inverse_deviation, floats(norm.rows));
}

inline void declare(LayerNormBackward& norm, Operands& op) {
  op.reads("sum", norm.sum, matrix(norm));
  op.reads("weight", norm.weight, {norm.width * size_of(norm.dtype)});
  op.reads("mean", norm.mean, floats(norm.rows));
  op.reads("inverse_deviation", norm.inverse_deviation, floats(norm.rows));
  op.reads("grad_output", norm.grad_output, matrix(norm));
  if (norm.grad_skip) op.reads("grad_skip", norm.grad_skip, matrix(norm));
  declare(norm.dropout, norm.rows, op);
  op.writes("grad_sum", norm.grad_sum, matrix(norm));
  if (norm.grad_input) op.writes("grad_input", norm.grad_input, matrix(norm));
}

// The sizes of the LoraA ops' operands.
struct LoraAExtents {
  explicit LoraAExtents(const FusedAdapters& of)
      : masks{4 * of.tokens * of.count * of.mask_words()},
        input{of.width * size_of(of.dtype), of.tokens, of.input_stride * size_of(of.dtype)},
        grad_input{of.tokens * input.bytes},
        a{of.width * of.total_rank() * size_of(of.dtype)},
        reduced{of.total_rank() * size_of(of.dtype), of.tokens, of.reduced_stride * size_of(of.dtype)} {}

  Operands::Extent masks;
  Operands::Extent input;
  Operands::Extent grad_input;
  Operands::Extent a;
  Operands::Extent reduced;
};

inline void declare(LoraAForward& lora, Operands& op) {
  const LoraAExtents extents(lora.adapters);
  op.reads("input", lora.input, extents.input);
  op.reads("a", lora.a, extents.a);
  op.reads("token_keys", lora.token_keys, {8 * lora.adapters.tokens});
  op.writes("masks", lora.adapters.masks, extents.masks);
  op.writes("reduced", lora.reduced, extents.reduced);
}

inline void declare(LoraAInputGradient& lora, Operands& op) {
  const LoraAExtents extents(lora.adapters);
  op.reads("masks", lora.adapters.masks, extents.masks);
  op.reads("grad_reduced", lora.grad_reduced, extents.reduced);
  op.reads("a", lora.a, extents.a);
  if (lora.add_to_output) {
    op.updates("grad_input", lora.grad_input, extents.grad_input);
  } else {
    op.writes("grad_input", lora.grad_input, extents.grad_input);
  }
}

inline void declare(LoraAWeightGradient& lora, Operands& op) {
  const LoraAExtents extents(lora.adapters);
  const int64_t weights = lora.adapters.total_rank() * lora.adapters.width;
  op.reads("masks", lora.adapters.masks, extents.masks);
  op.reads("input", lora.input, extents.input);
  op.reads("grad_reduced", lora.grad_reduced, extents.reduced);
  op.updates("part_sums", lora.part_sums, floats(lora.parts() * weights));
  op.updates("grad_a", lora.grad_a, floats(weights));
}

inline void declare(Nf4Expand& expand, Operands& op) {
  const int64_t blocks = divide_up(expand.count, kNf4BlockSize);
  Nf4Scales& scales = expand.scales;
  op.reads("codes", expand.codes, {divide_up(expand.count, 2)});
  op.reads("levels", expand.levels, floats(kNf4Levels));
  if (scales.exact) {
    op.reads("exact scales", scales.exact, floats(blocks));
  } else {
    op.reads("scale codes", scales.codes, {blocks});
    op.reads("group_scales", scales.group_scales, floats(divide_up(blocks, kNf4GroupSize)));
    op.reads("scale levels", scales.levels, floats(kScaleLevels));
  }
  op.writes("output", expand.output, {expand.count * size_of(expand.dtype)});
}

inline void declare(Nf4Quantize& quantize, Operands& op) {
  op.reads("input", quantize.input, {quantize.count * size_of(quantize.dtype)});
  op.reads("levels", quantize.levels, floats(kNf4Levels));
  op.writes("codes", quantize.codes, {divide_up(quantize.count, 2)});
  op.writes("scales", quantize.scales, floats(divide_up(quantize.count, kNf4BlockSize)));
}

inline void declare(Nf4QuantizeScales& quantize, Operands& op) {
  op.reads("scales", quantize.scales, floats(quantize.blocks));
  op.reads("scale_levels", quantize.scale_levels, floats(kScaleLevels));
  op.writes("scale_codes", quantize.scale_codes, {quantize.blocks});
  op.writes("group_scales", quantize.group_scales, floats(divide_up(quantize.blocks, kNf4GroupSize)));
}

inline void declare(RmsNormForward& norm, Operands& op) {
  op.reads("input", norm.input, matrix(norm));
  op.reads("weight", norm.weight, {norm.width * size_of(norm.dtype)});
  if (norm.residual) op.reads("residual", norm.residual, matrix(norm));
  op.writes("output", norm.output, strided_output(norm));
  op.writes("inverse_rms", norm.inverse_rms, floats(norm.rows));
}

inline void declare(RmsNormBackward& norm, Operands& op) {
  op.reads("input", norm.input, matrix(norm));
  op.reads("weight", norm.weight, {norm.width * size_of(norm.dtype)});
  op.reads("inverse_rms", norm.inverse_rms, floats(norm.rows));
  op.reads("grad_output", norm.grad_output, matrix(norm));
  if (norm.grad_skip) op.reads("grad_skip", norm.grad_skip, matrix(norm));
  op.writes("grad_input", norm.grad_input, matrix(norm));
}

inline int64_t bytes_of_heads(const RopeHeads& heads, int64_t count) {
  return count * heads.head_size * size_of(heads.dtype);
}

inline void declare(RopeHeads& heads, Operands& op) {
  if (heads.rotary_size > 0) {
    op.reads("cos", heads.cos, floats(heads.tokens * heads.rotary_size / 2));
    op.reads("sin", heads.sin, floats(heads.tokens * heads.rotary_size / 2));
  }
  if (!heads.key_gain) return;
  op.reads("query_gain", heads.query_gain, {bytes_of_heads(heads, 1)});
  op.reads("key_gain", heads.key_gain, {bytes_of_heads(heads, 1)});
}

inline void declare(RopeForward& rope, Operands& op) {
  RopeHeads& heads = rope.heads;
  const int64_t rotated = bytes_of_heads(heads, heads.rotated_heads());
  declare(heads, op);
  op.reads("fused", rope.fused, {rotated, heads.tokens, bytes_of_heads(heads, heads.all_heads())});
  if (heads.key_gain)
    op.writes("inverse_rms", heads.inverse_rms, floats(heads.tokens * heads.rotated_heads()));
  op.writes("output", rope.output, {rotated, heads.tokens, rope.output_stride * size_of(heads.dtype)});
}

inline void declare(RopeBackward& rope, Operands& op) {
  RopeHeads& heads = rope.heads;
  const auto gradient = [&](const char* name, void*& pointer, int count, bool is_replaced) {
    if (count == 0) return;
    const Operands::Extent extent{bytes_of_heads(heads, heads.tokens * count)};
    if (is_replaced) {
      op.updates(name, pointer, extent);
    } else {
      op.reads(name, pointer, extent);
    }
  };
  declare(heads, op);
  gradient("grad_query", rope.grad_query, heads.query_heads, rope.leaves_gain_terms);
  gradient("grad_key", rope.grad_key, heads.key_heads, rope.leaves_gain_terms);
  gradient("grad_value", rope.grad_value, heads.key_heads, false);
  if (heads.key_gain) {
    const void* input = rope.fused;
    op.reads("inverse_rms", heads.inverse_rms, floats(heads.tokens * heads.rotated_heads()));
    op.reads("fused", input,
             {bytes_of_heads(heads, heads.rotated_heads()), heads.tokens,
              bytes_of_heads(heads, heads.all_heads())});
  }
  op.writes("fused", rope.fused, {bytes_of_heads(heads, heads.tokens * heads.all_heads())});
}

inline void declare(GluForward& glu, Operands& op) {
  op.reads("gate_up", glu.gate_up, matrix(glu, 2));
  op.writes("output", glu.output, strided_output(glu));
}

inline void declare(GluBackward& glu, Operands& op) {
  op.reads("gate_up", glu.gate_up, matrix(glu, 2));
  op.reads("grad_output", glu.grad_output, matrix(glu));
  op.writes("grad_gate_up", glu.grad_gate_up, matrix(glu, 2));
}

}  // namespace ringtune::simulated_gpu
