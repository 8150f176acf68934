#include "core/layers/lora.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>

namespace ringtune {

Lora::Lora(const std::vector<TargetModule>& targets, int64_t inputs, double dropout, Parameters& parameters) {
  TORCH_CHECK(targets.size() <= kMostFusedAdapters);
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

std::optional<Lora::Factors> Lora::factors_of(const std::string& module) const {
  for (const Adapter& adapter : adapters_) {
    if (adapter.a->name == module + ".lora_A.weight") return Factors{*adapter.a, *adapter.b, adapter.scale};
  }
  return std::nullopt;
}

Tensor Lora::change_of(const std::string& module) const {
  const std::optional<Factors> found = factors_of(module);
  return found ? found->b.master.mm(found->a.master).mul_(found->scale) : Tensor();
}

int64_t Lora::outputs() const {
  int64_t total = 0;
  for (const Adapter& adapter : adapters_) total += adapter.b->shape[0];
  return total;
}

Cost Lora::cost() const {
  if (empty() || !adapters_.front().dropout.drops_in_training())
    return {.kept = aligned_rank(), .working = aligned_rank()};
  // A word of a mask, and a partial sum of A's gradient, each take at most two elements.
  const int64_t inputs = adapters_.front().a->shape[1];
  return {.kept = aligned_rank() + 2 * std::ssize(adapters_) * divide_up(inputs, FusedAdapters::kMaskBits),
          .working = aligned_rank() + divide_up(2 * total_rank_ * inputs, LoraAWeightGradient::kPartTokens)};
}

int64_t Lora::room() const {
  constexpr int64_t kLine = 64;
  return divide_up(total_rank_, kLine) * kLine;
}

Tensor Lora::Adapter::widened_b() const {
  if (!is_widened()) return b->value;
  return at::constant_pad_nd(b->value, {ranks_before(), widened_rank() - ranks_before() - a->shape[0]});
}

void Lora::Adapter::add_to_grad_b(Device& device, const Tensor& grad_output, const Tensor& reduced) const {
  const Tensor sum = is_widened() ? b->gradient.new_zeros({b->shape[0], widened_rank()}) : b->gradient;
  device.accumulate_product(sum, outputs_of(grad_output), ranks_of(reduced), scale);
  if (is_widened()) b->gradient.add_(sum.narrow(1, ranks_before(), a->shape[0]));
}

FusedAdapters Lora::with_dropout(const Pass& pass, const Tensor& input, const Tensor& ranks,
                                 const Tensor& masks) const {
  FusedAdapters fused{.dtype = pass.compute.dtype,
                      .masks = static_cast<uint32_t*>(masks.data_ptr()),
                      .tokens = input.size(0),
                      .width = input.size(1),
                      .input_stride = input.stride(0),
                      .reduced_stride = ranks.stride(0),
                      .probability = adapters_.front().dropout.mask(pass).probability};
  for (const Adapter& adapter : adapters_)
    fused.first_ranks[++fused.count] = static_cast<int>(adapter.first_rank + adapter.a->shape[0]);
  return fused;
}

Lora::Reduced Lora::reduce(const Pass& pass, const Tensor& input, const Tensor& weight_room) const {
  Device& device = pass.compute.device;
  Reduced reduced;
  if (weight_room.defined()) {
    reduced.values = input.as_strided({input.size(0), aligned_rank()}, input.strides(),
                                      input.storage_offset() + input.size(1));
    reduced.joined_b = weight_room.narrow(1, 0, aligned_rank());
    device.timed("lora_products", [&] {
      for (const Adapter& adapter : adapters_) {
        Tensor place =
            adapter.outputs_of(weight_room.t()).t().narrow(1, adapter.first_rank, adapter.a->shape[0]);
        // With a plain number, the operator would go through a copy.
        at::mul_out(place, adapter.b->value, at::scalar_tensor(adapter.scale, at::kFloat));
      }
    });
  } else {
    reduced.values = pass.compute.empty({input.size(0), aligned_rank()});
  }
  if (!adapters_.front().dropout.is_active(pass)) {
    device.timed("lora_products", [&] { device.multiply(reduced.values, input, stacked_a().t(), {}); });
    return reduced;
  }
  if (aligned_rank() != total_rank_) reduced.values.zero_();
  reduced.masks = device.empty(
      {std::ssize(adapters_), input.size(0), divide_up(input.size(1), FusedAdapters::kMaskBits)}, at::kInt);
  LoraAForward op{.adapters = with_dropout(pass, input, reduced.values, reduced.masks),
                  .input = input.const_data_ptr(),
                  .a = stacked_a().const_data_ptr(),
                  .reduced = reduced.values.data_ptr(),
                  .token_keys = adapters_.front().dropout.mask(pass).token_keys};
  for (size_t i = 0; i < adapters_.size(); ++i)
    op.module_keys[i] = adapters_[i].dropout.mask(pass).module_key;
  device.run(op);
  return reduced;
}

void Lora::expand(Device& device, const Reduced& reduced, const Tensor& output, const Tensor& addend) const {
  device.timed("lora_products", [&] {
    for (const Adapter& adapter : adapters_) {
      device.multiply(adapter.outputs_of(output), adapter.ranks_of(reduced.values), adapter.widened_b().t(),
                      {.addend = adapter.outputs_of(addend), .scale = adapter.scale});
    }
  });
}

// Adds to the gradients of B, and returns that of the reduced input.
Tensor Lora::back_through_b(const Pass& pass, const Reduced& reduced, const Tensor& grad_output) const {
  Device& device = pass.compute.device;
  for (const Adapter& adapter : adapters_) adapter.add_to_grad_b(device, grad_output, reduced.values);
  Tensor grad_reduced = pass.compute.empty(reduced.values.sizes());
  // One product does for all, unless it would read columns that have no adapter.
  if (reduced.joined_b.defined() && outputs() == grad_output.size(1)) {
    device.multiply(grad_reduced, grad_output, reduced.joined_b, {});
    return grad_reduced;
  }
  const bool shares_vectors = adapters_.size() > 1 && std::ranges::any_of(adapters_, &Adapter::is_widened);
  if (shares_vectors) grad_reduced.zero_();
  for (const Adapter& adapter : adapters_) {
    const Tensor own = adapter.ranks_of(grad_reduced);
    device.multiply(own, adapter.outputs_of(grad_output), adapter.widened_b(),
                    {.addend = shares_vectors ? own : Tensor(), .scale = adapter.scale});
  }
  return grad_reduced;
}

void Lora::backward(const Pass& pass, const Tensor& input, const Reduced& reduced, const Tensor& grad_output,
                    const Tensor& grad_input, bool adds) const {
  Device& device = pass.compute.device;
  Tensor grad_reduced;
  device.timed("lora_products", [&] { grad_reduced = back_through_b(pass, reduced, grad_output); });
  if (reduced.masks.defined()) {
    backward_through_dropout(pass, input, reduced, grad_reduced, grad_input, adds);
    return;
  }
  device.timed("lora_products", [&] {
    device.accumulate_product(stacked(adapters_.front().a->gradient, aligned_rank()), grad_reduced, input, 1);
    if (grad_input.defined())
      device.multiply(grad_input, grad_reduced, stacked_a(), {.addend = adds ? grad_input : Tensor()});
  });
}

void Lora::backward_through_dropout(const Pass& pass, const Tensor& input, const Reduced& reduced,
                                    const Tensor& grad_reduced, const Tensor& grad_input, bool adds) const {
  Device& device = pass.compute.device;
  LoraAWeightGradient of_a{.adapters = with_dropout(pass, input, grad_reduced, reduced.masks),
                           .input = input.const_data_ptr(),
                           .grad_reduced = grad_reduced.const_data_ptr(),
                           .grad_a = adapters_.front().a->gradient.data_ptr<float>()};
  const Tensor part_sums =
      device.empty({device.traits().is_gpu ? of_a.parts() : 0, total_rank_, input.size(1)}, at::kFloat);
  of_a.part_sums = part_sums.data_ptr<float>();
  device.run(of_a);
  if (!grad_input.defined()) return;
  device.run(LoraAInputGradient{.adapters = of_a.adapters,
                                .grad_reduced = grad_reduced.const_data_ptr(),
                                .a = stacked_a().const_data_ptr(),
                                .grad_input = grad_input.data_ptr(),
                                .add_to_output = adds});
}

}  // namespace ringtune
