#include "core/layers/layers.h"

#include <algorithm>

namespace ringtune {

Weight& Layers::table(const std::string& module, int64_t rows, int64_t width,
                      std::vector<std::string> tied_names) {
  return weight({.name = module + ".weight", .shape = {rows, width}, .tied_names = std::move(tied_names)});
}

Linear& Layers::linear(const std::string& prefix, std::vector<Projection> projections, int64_t inputs,
                       bool has_bias) {
  for (Projection& part : projections) {
    part.module.insert(0, prefix);
    part.matrix = &weight({part.module + ".weight", {part.outputs, inputs}});
    if (has_bias) part.bias = &weight({part.module + ".bias", {part.outputs}, Weight::Start::kZero});
  }
  return linears.emplace_back(Linear{std::move(projections), inputs});
}

Linear& Layers::head_linear(const std::string& module, int64_t outputs, int64_t inputs, bool has_bias) {
  Linear& head = linear("", {{module, outputs}}, inputs, has_bias);
  head.is_head = true;
  return head;
}

Linear& Layers::expert_matrices(const std::string& name, int64_t experts, int64_t outputs, int64_t inputs) {
  const Projection all{name, experts * outputs, &weight({name, {experts, outputs, inputs}})};
  return linears.emplace_back(
      Linear{.projections = {all}, .inputs = inputs, .is_bare_parameter = true, .experts = experts});
}

RmsNorm Layers::rms_norm(const std::string& module, int64_t width, double epsilon, float gain_offset) {
  const Weight::Start start = gain_offset == 0 ? Weight::Start::kOne : Weight::Start::kZero;
  return {&weight({module + ".weight", {width}, start}), epsilon, gain_offset};
}

LayerNorm Layers::layer_norm(const std::string& module, int64_t width, double epsilon, bool has_bias) {
  const Weight& gain = weight({module + ".weight", {width}, Weight::Start::kOne});
  return {gain, has_bias ? &weight({module + ".bias", {width}, Weight::Start::kZero}) : nullptr, epsilon};
}

LmHead& Layers::lm_head(const std::string& module, const Weight& table, Weight* bias) {
  Weight& matrix = weight({module + ".weight", table.shape});
  matrix.has_token_rows = table.has_token_rows;
  if (std::ranges::count(table.tied_names, matrix.name) > 0) matrix.tied_names = table.tied_names;
  return lm_heads.emplace_back(LmHead{&matrix, bias});
}

void Layers::rename(std::string_view from, std::string_view to) {
  const auto change = [&](std::string& name) {
    if (name.starts_with(from)) name.replace(0, from.size(), to);
  };
  for (Weight& declared : weights) {
    change(declared.name);
    std::ranges::for_each(declared.tied_names, change);
    std::ranges::for_each(declared.piece_names, change);
  }
  for (Linear& declared : linears) {
    for (Projection& projection : declared.projections) change(projection.module);
  }
}

void Layers::wrap() {
  is_wrapped = true;
  rename(kBasePrefix, kWrappedPrefix);
}

}  // namespace ringtune
