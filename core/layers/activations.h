#pragma once

#include "core/layers/dropout.h"

// Each backward pass overwrites the activation's input with its gradient.
namespace ringtune {

// activation(gate) * up, from a fused product. `room` is the input_room of the linear layer that follows.
Tensor glu(const Pass& pass, const Tensor& gate_up, GluActivation activation, int64_t room);

// dropout(gelu(input))
Tensor gelu(const Pass& pass, const Tensor& input, GeluForm form, const DropoutSite& dropout = {});

}  // namespace ringtune
