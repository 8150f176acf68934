#include "core/layers/autograd.h"

#include <torch/csrc/autograd/function.h>

#include <algorithm>

// Autograd's headers are slow to compile and change between releases. No other file includes them.
namespace ringtune {
namespace {

class HandWrittenBackward final : public torch::autograd::Node {
 public:
  HandWrittenBackward(torch::autograd::edge_list inputs, Backward backward)
      : Node(std::move(inputs)), backward_(std::move(backward)) {}

  // Frees what the closure captured as soon as it has run.
  void release_variables() override { backward_ = nullptr; }

 protected:
  Tensors apply(Tensors&& gradients) override {
    for (Tensor& gradient : gradients) {
      if (gradient.defined()) gradient = gradient.contiguous();
    }
    return backward_(gradients);
  }

 private:
  Backward backward_;
};

// torch 2.11 holds nodes by shared_ptr, and 2.16 by intrusive_ptr.
template <class Node>
auto make_node(torch::autograd::edge_list inputs, Backward backward) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::move(inputs), std::move(backward));
  } else {
    return std::make_shared<Node>(std::move(inputs), std::move(backward));
  }
}

}  // namespace

Tensors with_backward(const Tensors& inputs, Tensors outputs, bool has_parameters, Backward backward) {
  if (!c10::GradMode::is_enabled() || !(has_parameters || std::ranges::any_of(inputs, needs_gradient)))
    return outputs;
  const auto node =
      make_node<HandWrittenBackward>(torch::autograd::collect_next_edges(inputs), std::move(backward));
  for (Tensor& output : outputs) {
    // A new handle: were the closure to hold the tracked one, it would own its own node.
    output = detached(output);
    torch::autograd::create_gradient_edge(output, node);
  }
  return outputs;
}

void run_backward(const Tensor& output, const Tensor& gradient) {
  if (output.requires_grad()) output.backward(gradient);
}

Tensors backward_through(const Function& function, const Tensors& values, const std::vector<bool>& tracked,
                         const Tensor& gradient) {
  const c10::AutoGradMode record(true);
  Tensors grad_inputs(values.size());
  Tensors entries;
  for (size_t i = 0; i < values.size(); ++i) {
    entries.push_back(with_backward({}, {values[i]}, tracked[i], [&, i](const Tensors& arrived) {
      grad_inputs[i] = arrived[0];
      return Tensors{};
    })[0]);
  }
  run_backward(function(entries), gradient);
  return grad_inputs;
}

// Autograd's engine drops a failed pass's tasks when it next looks at its queue.
void release_failed_pass(const Tensor& any_tensor) {
  const c10::AutoGradMode record(true);
  run_backward(
      with_backward({}, {any_tensor}, /*has_parameters=*/true, [](const Tensors&) { return Tensors{}; })[0],
      any_tensor);
}

}  // namespace ringtune
