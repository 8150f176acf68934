#pragma once

#include <memory>

#include "core/layers/block_cost.h"
#include "core/layers/frozen_weight.h"
#include "core/layers/lora.h"
#include "core/layers/weight.h"

namespace ringtune {

// One nn.Linear of the Hugging Face model, or one matrix of each of a block's experts.
struct Projection {
  std::string module;
  int64_t outputs;
  Weight* matrix = nullptr;
  Weight* bias = nullptr;  // may stay null
};

// Projections of the same input, such as q, k and v, as one product whose columns lie side by side.
struct Linear {
  std::vector<Projection> projections;
  int64_t inputs;
  bool is_head = false;                 // or a router: never quantised, and not among LoRA's default targets
  bool keeps_precision = false;         // never quantised, though LoRA adapts it
  bool may_join_lora = false;           // the layer before it leaves its input_room
  bool is_bare_parameter = false;       // no nn.Linear, so peft names it among its target_parameters
  std::vector<std::string> lora_names;  // of the modules that such a parameter was in transformers 4
  int64_t experts = 0;  // above 0, it is so many matrices, one under the other, which only Experts runs

  std::unique_ptr<FrozenWeight> weight;
  Tensor bias;
  Lora lora;

  int64_t outputs() const;
  // All its projections are trained whole, or none.
  bool is_trained() const { return projections.front().matrix->trained != nullptr; }
  // The spare columns that each row of its input should have. LoRA then joins the frozen product, as
  // [x, A x] * transpose([W, B]), and makes no pass of its own over the output.
  int64_t input_room() const;
  // With `shares_input`, something else keeps the input anyway.
  Cost cost(bool shares_input = false) const;
  // The product is added to `residual` when there is one.
  Tensor operator()(const Pass& pass, const Tensor& input, const Tensor& residual = {}) const;
};

}  // namespace ringtune
