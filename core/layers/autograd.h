#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

// Layers compute on detached tensors, and then tell autograd how to go back through what they did. They add
// their parameters' gradients to the flat buffer themselves, so autograd sees activations only.
namespace ringtune {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// From the outputs' gradients (contiguous, or undefined for an unused output) to the inputs'. Runs once.
using Backward = std::function<Tensors(const Tensors&)>;

// Like detach(): a tensor with the same memory, outside autograd.
inline Tensor detached(const Tensor& tensor) { return tensor.defined() ? tensor.tensor_data() : tensor; }

inline bool needs_gradient(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

// The tensor's data, or null if it is undefined, for an op's optional operand.
inline void* address_of(const Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

// Returns `outputs` tied to `inputs` by `backward`. Nothing is recorded when no input needs a gradient and
// the step has no parameters to train. Inputs may be undefined.
Tensors with_backward(const Tensors& inputs, Tensors outputs, bool has_parameters, Backward backward);

void run_backward(const Tensor& output, const Tensor& gradient);

using Function = std::function<Tensor(const Tensors&)>;

// From within a backward pass: runs `function` on `values` and goes back through it. Returns the gradients of
// those that are `tracked`.
Tensors backward_through(const Function& function, const Tensors& values, const std::vector<bool>& tracked,
                         const Tensor& gradient);

// Frees what the tasks of a backward pass that threw still hold. Allocates nothing on `any_tensor`'s device.
void release_failed_pass(const Tensor& any_tensor);

}  // namespace ringtune
