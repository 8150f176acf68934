#pragma once

#include <variant>

#include "kernels/ops/adamw.h"
#include "kernels/ops/adamw_8bit.h"
#include "kernels/ops/cached_attention.h"
#include "kernels/ops/causal_conv.h"
#include "kernels/ops/choose_tokens.h"
#include "kernels/ops/column_sum.h"
#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/delta_rule.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/fill_uniform.h"
#include "kernels/ops/fp8.h"
#include "kernels/ops/gelu.h"
#include "kernels/ops/glu.h"
#include "kernels/ops/l2_norm.h"
#include "kernels/ops/layer_norm.h"
#include "kernels/ops/lora_a.h"
#include "kernels/ops/nf4.h"
#include "kernels/ops/rms_norm.h"
#include "kernels/ops/rope.h"
#include "kernels/ops/score_tokens.h"

struct CUstream_st;

// An op is a struct of raw operands, with one implementation in cpu/ and one in cuda/. Neither sees LibTorch.
namespace ringtune {

using Op = std::variant<AdamW, AdamW8Bit, CachedAttention, CausalConv, ChooseTokens, ColumnSum, CrossEntropy,
                        DeltaRule, Dropout, FillUniform, Fp8Quantize, GeluBackward, GeluForward, GluBackward,
                        GluForward, L2Norm, LayerNormBackward, LayerNormForward, LoraAForward,
                        LoraAInputGradient, LoraAWeightGradient, Nf4Expand, Nf4Quantize, Nf4QuantizeScales,
                        RmsNormBackward, RmsNormForward, RopeBackward, RopeForward, ScoreTokens>;

namespace cpu {
void run(const AdamW& op);
void run(const AdamW8Bit& op);
void run(const CachedAttention& op);
void run(const CausalConv& op);
void run(const ChooseTokens& op);
void run(const ColumnSum& op);
void run(const CrossEntropy& op);
void run(const DeltaRule& op);
void run(const Dropout& op);
void run(const FillUniform& op);
void run(const Fp8Quantize& op);
void run(const GeluBackward& op);
void run(const GeluForward& op);
void run(const GluBackward& op);
void run(const GluForward& op);
void run(const L2Norm& op);
void run(const LayerNormBackward& op);
void run(const LayerNormForward& op);
void run(const LoraAForward& op);
void run(const LoraAInputGradient& op);
void run(const LoraAWeightGradient& op);
void run(const Nf4Expand& op);
void run(const Nf4Quantize& op);
void run(const Nf4QuantizeScales& op);
void run(const RmsNormBackward& op);
void run(const RmsNormForward& op);
void run(const RopeBackward& op);
void run(const RopeForward& op);
void run(const ScoreTokens& op);
}  // namespace cpu

namespace cuda {
using Stream = CUstream_st*;
void run(const AdamW& op, Stream stream);
void run(const AdamW8Bit& op, Stream stream);
void run(const CachedAttention& op, Stream stream);
void run(const CausalConv& op, Stream stream);
void run(const ChooseTokens& op, Stream stream);
void run(const ColumnSum& op, Stream stream);
void run(const CrossEntropy& op, Stream stream);
void run(const DeltaRule& op, Stream stream);
void run(const Dropout& op, Stream stream);
void run(const FillUniform& op, Stream stream);
void run(const Fp8Quantize& op, Stream stream);
void run(const GeluBackward& op, Stream stream);
void run(const GeluForward& op, Stream stream);
void run(const GluBackward& op, Stream stream);
void run(const GluForward& op, Stream stream);
void run(const L2Norm& op, Stream stream);
void run(const LayerNormBackward& op, Stream stream);
void run(const LayerNormForward& op, Stream stream);
void run(const LoraAForward& op, Stream stream);
void run(const LoraAInputGradient& op, Stream stream);
void run(const LoraAWeightGradient& op, Stream stream);
void run(const Nf4Expand& op, Stream stream);
void run(const Nf4Quantize& op, Stream stream);
void run(const Nf4QuantizeScales& op, Stream stream);
void run(const RmsNormBackward& op, Stream stream);
void run(const RmsNormForward& op, Stream stream);
void run(const RopeBackward& op, Stream stream);
void run(const RopeForward& op, Stream stream);
void run(const ScoreTokens& op, Stream stream);
}  // namespace cuda

}  // namespace ringtune
