#pragma once

#include "kernels/attention.h"

// Attention from matrix products in float32, for what the fused kernels lack: a soft cap, a bias, some
// windows, and dropout that does not depend on how rows are packed. Nothing is saved; backward computes the
// scores again.
namespace ringtune {

at::Tensor tiled_forward(Device& device, const AttentionCall& call);
AttentionGradients tiled_backward(Device& device, const AttentionCall& call, const at::Tensor& grad_output);

}  // namespace ringtune
