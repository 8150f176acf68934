#pragma once

#include <deque>

#include "core/layers/linear.h"
#include "core/layers/norms.h"
#include "core/layers/vocabulary.h"

namespace ringtune {

// How the names of all weights but the heads' begin in most families.
inline constexpr std::string_view kBasePrefix = "model.";
inline constexpr std::string_view kWrappedPrefix = "model.language_model.";

// A model declares its layers here, from its config alone. Checking, planning, loading, adapting and saving
// then work on these lists, and need not know the family.
struct Layers {
  std::deque<Weight> weights;
  std::deque<Linear> linears;
  std::deque<LmHead> lm_heads;
  // The model is the text part of a larger one, whose other tensors are in its files too.
  bool is_wrapped = false;

  // Parts of the names of tensors that a checkpoint may hold without our needing them.
  std::vector<std::string> unneeded;

  Weight& weight(Weight declared) { return weights.emplace_back(std::move(declared)); }
  Weight& table(const std::string& module, int64_t rows, int64_t width,
                std::vector<std::string> tied_names = {});
  Linear& linear(const std::string& prefix, std::vector<Projection> projections, int64_t inputs,
                 bool has_bias);
  Linear& head_linear(const std::string& module, int64_t outputs, int64_t inputs, bool has_bias);
  // A matrix for each expert, as the one parameter `name`.
  Linear& expert_matrices(const std::string& name, int64_t experts, int64_t outputs, int64_t inputs);
  RmsNorm rms_norm(const std::string& module, int64_t width, double epsilon, float gain_offset = 0);
  LayerNorm layer_norm(const std::string& module, int64_t width, double epsilon, bool has_bias = true);
  // Declares a head with the shape of `table`, and ties it to the table if `module` is among its tied names.
  LmHead& lm_head(const std::string& module, const Weight& table, Weight* bias = nullptr);

  // Puts `to` in place of `from` in the names that begin with it.
  void rename(std::string_view from, std::string_view to);
  // Gives all that has been declared the names that it has as the text part of a larger model.
  void wrap();
};

}  // namespace ringtune
