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

const Linear& Layers::head_linear(const std::string& module, int64_t outputs, int64_t inputs, bool has_bias) {
  Linear& head = linear("", {{module, outputs}}, inputs, has_bias);
  head.is_head = true;
  return head;
}

RmsNorm Layers::rms_norm(const std::string& module, int64_t width, double epsilon) {
  return {&weight({module + ".weight", {width}, Weight::Start::kOne}), epsilon};
}

LayerNorm Layers::layer_norm(const std::string& module, int64_t width, double epsilon) {
  const Weight& gain = weight({module + ".weight", {width}, Weight::Start::kOne});
  return {gain, weight({module + ".bias", {width}, Weight::Start::kZero}), epsilon};
}

const LmHead& Layers::lm_head(const std::string& module, const Weight& table, Weight* bias) {
  Weight& matrix = weight({module + ".weight", table.shape});
  if (std::ranges::count(table.tied_names, matrix.name) > 0) matrix.tied_names = table.tied_names;
  return lm_heads.emplace_back(LmHead{&matrix, bias});
}

}  // namespace ringtune
