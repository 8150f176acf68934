#include "core/layers/lora.h"

namespace ringtune {

Lora::Lora(const std::vector<TargetModule>& targets, int64_t inputs, double dropout, Parameters& parameters) {
  for (const TargetModule& target : targets) {
    adapters_.push_back({.a = &parameters.declare(target.module + ".lora_A.weight", {target.rank, inputs},
                                                  /*stacked=*/!empty()),
                         .first_output = target.first_output,
                         .first_rank = total_rank_,
                         .scale = static_cast<float>(target.scale),
                         .dropout = {target.module, dropout}});
    total_rank_ += target.rank;
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    adapters_[i].b =
        &parameters.declare(targets[i].module + ".lora_B.weight", {targets[i].outputs, targets[i].rank});
  }
}

Tensor Lora::change_of(const std::string& module) const {
  for (const Adapter& adapter : adapters_) {
    if (adapter.a->name == module + ".lora_A.weight")
      return adapter.b->master.mm(adapter.a->master).mul_(adapter.scale);
  }
  return {};
}

Tensor Lora::forward(const Pass& pass, const Tensor& input, const Tensor& output) const {
  Device& device = pass.compute.device;
  Tensor reduced = pass.compute.empty({input.size(0), total_rank_});
  if (!drops(pass)) {
    device.timed("lora_products", [&] {
      device.multiply(reduced, input, stacked(adapters_[0].a->value, total_rank_).t(), /*adds=*/false, 1);
    });
  } else {
    const Tensor dropped = pass.compute.empty(input.sizes());
    for (const Adapter& adapter : adapters_) {
      adapter.dropout.apply(pass, input, dropped, /*add=*/false);
      device.timed("lora_products", [&] {
        device.multiply(adapter.ranks_of(reduced), dropped, adapter.a->value.t(), /*adds=*/false, 1);
      });
    }
  }
  device.timed("lora_products", [&] {
    for (const Adapter& adapter : adapters_) {
      device.multiply(adapter.outputs_of(output), adapter.ranks_of(reduced), adapter.b->value.t(),
                      /*adds=*/true, adapter.scale);
    }
  });
  return reduced;
}

void Lora::backward(const Pass& pass, const Tensor& input, const Tensor& reduced, const Tensor& grad_output,
                    const Tensor& grad_input) const {
  Device& device = pass.compute.device;
  const Tensor grad_reduced = pass.compute.empty(reduced.sizes());
  device.timed("lora_products", [&] {
    for (const Adapter& adapter : adapters_) {
      const Tensor gradient = adapter.outputs_of(grad_output);
      device.accumulate_product(adapter.b->gradient, gradient, adapter.ranks_of(reduced), adapter.scale);
      device.multiply(adapter.ranks_of(grad_reduced), gradient, adapter.b->value, /*adds=*/false,
                      adapter.scale);
    }
  });

  if (!drops(pass)) {
    device.timed("lora_products", [&] {
      device.accumulate_product(stacked(adapters_[0].a->gradient, total_rank_), grad_reduced, input, 1);
      if (grad_input.defined())
        device.multiply(grad_input, grad_reduced, stacked(adapters_[0].a->value, total_rank_), /*adds=*/true,
                        1);
    });
    return;
  }
  Tensor buffer = pass.compute.empty(input.sizes());
  for (const Adapter& adapter : adapters_) {
    adapter.dropout.apply(pass, input, buffer, /*add=*/false);
    device.timed("lora_products", [&] {
      device.accumulate_product(adapter.a->gradient, adapter.ranks_of(grad_reduced), buffer, 1);
      if (grad_input.defined())
        device.multiply(buffer, adapter.ranks_of(grad_reduced), adapter.a->value, /*adds=*/false, 1);
    });
    if (grad_input.defined()) adapter.dropout.apply(pass, buffer, grad_input, /*add=*/true);
  }
}

}  // namespace ringtune
