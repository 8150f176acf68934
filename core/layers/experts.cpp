#include "core/layers/experts.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/searchsorted.h>

#include <bit>

#include "core/layers/activations.h"

namespace ringtune {
namespace {

// On a GPU each expert's rows are padded to whole tiles. That adds at most one row for every kRowsPerPadding.
constexpr int64_t kRowsPerPadding = 4;
constexpr int64_t kLargestTile = 256;

// A row for each pair of a token and one of its experts, in the order of the experts.
struct SortedRows {
  Tensor row_of_choice;  // [tokens, experts per token]
  Tensor token_of_row;   // padding repeats the first token
  Tensor expert_of_tile;
};

SortedRows sort_by_expert(const Device& device, const Tensor& chosen, int64_t experts) {
  const int64_t choices = chosen.numel();
  const int64_t most = device.traits().is_gpu
                           ? std::clamp<int64_t>(choices / (kRowsPerPadding * experts), 1, kLargestTile)
                           : 1;
  const auto tile = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
  const int64_t tiles = (choices + experts * (tile - 1)) / tile;

  // How many of the tokens up to each one go to each expert.
  const Tensor so_far = chosen.new_zeros({experts, chosen.size(0)}).scatter_(0, chosen.t(), 1).cumsum_(1);
  const Tensor own_tiles = so_far.select(1, -1).add(tile - 1).floor_divide_(tile);
  const Tensor ends = own_tiles.cumsum(0);
  const Tensor row_before = ends.sub(own_tiles).mul_(tile).sub_(1);
  const Tensor rows = so_far.add_(row_before.unsqueeze(1)).t().gather(1, chosen);
  const Tensor tokens = at::arange(choices, chosen.options()).floor_divide_(chosen.size(1));
  return {rows, chosen.new_zeros({tiles * tile}).scatter_(0, rows.flatten(), tokens),
          at::searchsorted(ends, at::arange(tiles, chosen.options()), /*out_int32=*/false, /*right=*/true)
              .clamp_max_(experts - 1)};
}

Tensor sum_by_token(const Tensor& rows, const SortedRows& sorted) {
  const Tensor& places = sorted.row_of_choice;
  return std::get<0>(at::embedding_bag(rows, places.flatten(),
                                       at::arange(0, places.numel(), places.size(1), places.options())));
}

Tensor rows_of_tokens(const Tensor& input, const SortedRows& sorted) {
  return with_backward(
      {input}, {detached(input).index_select(0, sorted.token_of_row)}, /*has_parameters=*/false,
      [=](const Tensors& gradients) { return Tensors{sum_by_token(gradients[0], sorted)}; })[0];
}

// The padding gets the first token's gradient, which its weight of 0 then cancels.
Tensor tokens_of_rows(const Tensor& rows, const SortedRows& sorted) {
  return with_backward({rows}, {sum_by_token(detached(rows), sorted)}, /*has_parameters=*/false,
                       [=](const Tensors& gradients) {
                         return Tensors{gradients[0].index_select(0, sorted.token_of_row)};
                       })[0];
}

// peft stacks the experts' A, and interleaves the columns of their B. These give [experts, rank, inputs] and
// [experts, outputs, rank].
Tensor a_by_expert(const Tensor& a, int64_t experts) { return a.view({experts, -1, a.size(1)}); }
Tensor b_by_expert(const Tensor& b, int64_t experts) {
  return b.view({b.size(0), -1, experts}).permute({2, 0, 1});
}

// Experts are never held in FP8.
Tensor matrices_of(const Linear& layer) {
  return dynamic_cast<const DenseWeight&>(*layer.weight).matrix().view({layer.experts, -1, layer.inputs});
}

Tensor product(const Compute& compute, const char* name, const Tensor& left, const Tensor& right,
               const Tensor& groups, float scale = 1, const Tensor& sum = {}) {
  Tensor result = sum.defined() ? sum : compute.empty({left.size(0), right.size(2)});
  compute.device.timed(
      name, [&] { compute.device.multiply_grouped(result, left, right, groups, scale, sum.defined()); });
  return result;
}

// Adds to the gradients of A and B, and returns that of A's output.
Tensor back_through_lora(const Compute& compute, const Linear& layer, const Tensor& input,
                         const Tensor& reduced, const Tensor& grad_output, const Tensor& groups) {
  const auto [a, b, scale] = layer.lora.factors();
  Tensor grad_reduced = product(compute, "lora_products", grad_output,
                                b_by_expert(b.value, layer.experts).contiguous(), groups, scale);
  const Tensor grad_b = b_by_expert(b.gradient, layer.experts);
  const Tensor sums = grad_b.new_zeros(grad_b.sizes());
  const Device::Range range(compute.device, "lora_products");
  compute.device.accumulate_grouped(sums, grad_output, reduced, groups, scale);
  grad_b.add_(sums);
  compute.device.accumulate_grouped(a_by_expert(a.gradient, layer.experts), grad_reduced, input, groups, 1);
  return grad_reduced;
}

// Each row times its own expert's matrix, with LoRA.
Tensor project(const Compute& compute, const Linear& layer, const Tensor& input, const Tensor& groups) {
  const Tensor values = detached(input);
  const bool has_lora = !layer.lora.empty();
  Tensor reduced;
  Tensor output;
  if (has_lora) {
    const auto [a, b, scale] = layer.lora.factors();
    reduced = product(compute, "lora_products", values, a_by_expert(a.value, layer.experts).mT(), groups);
    output = product(compute, "lora_products", reduced, b_by_expert(b.value, layer.experts).contiguous().mT(),
                     groups, scale);
  }
  output = product(compute, "expert_products", values, matrices_of(layer).mT(), groups, 1, output);

  const bool has_parameters = has_lora || layer.is_trained();
  const Tensor kept = has_parameters ? values : Tensor();
  const auto backward = [=, &compute, &layer,
                         input_needs_gradient = input.requires_grad()](const Tensors& gradients) {
    const Tensor& grad_output = gradients[0];
    if (layer.is_trained())
      compute.device.accumulate_grouped(layer.projections.front().matrix->gradient(), grad_output, kept,
                                        groups, 1);
    const Tensor grad_reduced =
        has_lora ? back_through_lora(compute, layer, kept, reduced, grad_output, groups) : Tensor();
    if (!input_needs_gradient) return Tensors{Tensor()};
    const Tensor through_lora =
        has_lora ? product(compute, "lora_products", grad_reduced,
                           a_by_expert(layer.lora.factors().a.value, layer.experts), groups)
                 : Tensor();
    return Tensors{
        product(compute, "expert_products", grad_output, matrices_of(layer), groups, 1, through_lora)};
  };
  return with_backward({input}, {output}, has_parameters, backward)[0];
}

// For one row.
Cost cost_of(const Linear& layer) {
  const int64_t weights = layer.inputs * layer.outputs() / layer.experts;
  Cost cost{.working = layer.inputs, .multiplies = weights};
  if (layer.is_trained())
    return cost + Cost{.kept = layer.inputs, .scratch_bytes = 4 * std::max(weights, kGroupedSumElements)};
  if (layer.lora.empty()) return cost;
  const Parameter& b = layer.lora.factors().b;
  const int64_t rank = b.shape[1] / layer.experts;
  cost.kept = layer.inputs + rank;
  cost.working += rank;
  const int64_t b_elements = b.shape[0] * b.shape[1];
  cost.scratch_bytes = 4 * (b_elements + std::min(kGroupedSumElements, 16 * b_elements));
  return cost;
}

}  // namespace

// The weights are applied between the two products, where the rows are narrowest.
Tensor Experts::operator()(const Pass& pass, const Tensor& input, const ExpertChoice& choice) const {
  const Compute& compute = pass.compute;
  const SortedRows sorted = sort_by_expert(compute.device, choice.experts, down_proj.experts);
  const Tensor weights =
      input.new_zeros(sorted.token_of_row.sizes())
          .scatter(0, sorted.row_of_choice.flatten(), choice.weights.flatten().to(input.scalar_type()));
  const Tensor gate_up = project(compute, gate_up_proj, rows_of_tokens(input, sorted), sorted.expert_of_tile);
  const Tensor inner = glu(pass, gate_up, activation, /*room=*/0).mul(weights.unsqueeze(1));
  return tokens_of_rows(project(compute, down_proj, inner, sorted.expert_of_tile), sorted);
}

Cost Experts::cost() const {
  // A row keeps gate and up, their product, and a few indices. Going back, it has the gradient of its output.
  const int64_t inner = down_proj.inputs;
  const Cost row = Cost{.kept = 3 * inner + 12, .working = gate_up_proj.inputs + 2 * inner} +
                   cost_of(gate_up_proj) + cost_of(down_proj);
  const auto padded = [&](int64_t elements) {
    return divide_up(per_token * elements * (kRowsPerPadding + 1), kRowsPerPadding);
  };
  return {.kept = padded(row.kept),
          .working = padded(row.working),
          .multiplies = per_token * row.multiplies,
          .idle_weights = (down_proj.experts - per_token) * row.multiplies,
          .scratch_bytes = row.scratch_bytes};
}

Tensor lora_change_of_experts(const Linear& layer) {
  const auto [a, b, scale] = layer.lora.factors();
  return b_by_expert(b.master, layer.experts).bmm(a_by_expert(a.master, layer.experts)).mul_(scale);
}

}  // namespace ringtune
