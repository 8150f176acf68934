#pragma once

#include <deque>

#include "core/layers/linear.h"
#include "core/layers/norms.h"
#include "core/layers/vocabulary.h"

namespace ringtune {

// A model declares its layers here, from its config alone. Checking, planning, loading, adapting and saving
// then work on these lists, and need not know the family.
struct Layers {
  std::deque<Weight> weights;
  std::deque<Linear> linears;
  std::deque<LmHead> lm_heads;
  // How the names of all weights but the heads' begin. A model that was saved without a head leaves it out.
  std::string base_prefix = "model.";

  // Parts of the names of tensors that a checkpoint may hold without our needing them.
  std::vector<std::string> unneeded;

  Weight& weight(Weight declared) { return weights.emplace_back(std::move(declared)); }
  Weight& table(const std::string& module, int64_t rows, int64_t width,
                std::vector<std::string> tied_names = {});
  Linear& linear(const std::string& prefix, std::vector<Projection> projections, int64_t inputs,
                 bool has_bias);
  const Linear& head_linear(const std::string& module, int64_t outputs, int64_t inputs, bool has_bias);
  RmsNorm rms_norm(const std::string& module, int64_t width, double epsilon);
  LayerNorm layer_norm(const std::string& module, int64_t width, double epsilon);
  // Declares a head with the shape of `table`, and ties it to the table if `module` is among its tied names.
  const LmHead& lm_head(const std::string& module, const Weight& table, Weight* bias = nullptr);
};

}  // namespace ringtune
