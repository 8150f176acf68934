#include "models/sparse_mlp.h"

namespace ringtune {
namespace {

const Linear& declare_router(Layers& layers, const std::string& prefix, const SparseMlp::Config& config) {
  Linear& router =
      layers.head_linear(prefix + "mlp.gate", config.experts.count, config.experts.width, /*has_bias=*/false);
  router.is_bare_parameter = true;
  router.lora_names = {"gate"};
  if (config.stored_module != "mlp")
    router.projections.front().matrix->piece_names = {prefix + config.stored_module + ".gate.weight"};
  return router;
}

// `pieces` are the names of what each expert stacks into this matrix.
const Linear& declare_matrices(Layers& layers, const std::string& prefix, const SparseMlp::Config& config,
                               const std::string& name, const std::vector<std::string>& pieces,
                               int64_t outputs, int64_t inputs) {
  Linear& matrices =
      layers.expert_matrices(prefix + "mlp.experts." + name, config.experts.count, outputs, inputs);
  if (config.lora_takes_stored_names) matrices.lora_names = pieces;
  for (int64_t expert = 0; expert < config.experts.count; ++expert) {
    for (const std::string& piece : pieces)
      matrices.projections.front().matrix->piece_names.push_back(
          fmt::format("{}{}.experts.{}.{}.weight", prefix, config.stored_module, expert, piece));
  }
  return matrices;
}

Experts declare_experts(Layers& layers, const std::string& prefix, const SparseMlp::Config& config) {
  const ExpertsConfig& experts = config.experts;
  const auto& [gate, up, down] = config.stored_names;
  return {declare_matrices(layers, prefix, config, "gate_up_proj", {gate, up}, 2 * experts.inner_width,
                           experts.width),
          declare_matrices(layers, prefix, config, "down_proj", {down}, experts.width, experts.inner_width),
          kSwiGlu, experts.per_token};
}

}  // namespace

ExpertsConfig experts_config(const DecoderConfig& config, const std::string& inner_width_key,
                             const std::string& count_key, const std::string& per_token_key) {
  constexpr int64_t kMostExperts = 4096;
  const int64_t count = size_field(config.json, count_key, {}, kMostExperts);
  return {config.width, size_field(config.json, inner_width_key), count,
          size_field(config.json, per_token_key, {}, count)};
}

SparseMlp::SparseMlp(Layers& layers, const std::string& prefix, const Config& config)
    : renormalises_(config.renormalises),
      gate_(declare_router(layers, prefix, config)),
      experts_(declare_experts(layers, prefix, config)) {
  if (config.shared_width == 0) return;
  shared_expert_.emplace(layers, prefix + "mlp.shared_expert",
                         GatedMlp::Config{config.experts.width, config.shared_width});
  shared_expert_gate_ =
      &layers.linear(prefix + "mlp.", {{"shared_expert_gate", 1}}, config.experts.width, /*has_bias=*/false);
}

Tensor SparseMlp::operator()(const Pass& pass, const Tensor& x, const Tensor& residual) const {
  const ExpertChoice choice = choose_experts(pass, gate_(pass, x), experts_.per_token, renormalises_);
  Tensor sum = experts_(pass, x, choice).add(residual);
  if (!shared_expert_) return sum;
  return sum.addcmul((*shared_expert_)(pass, x, {}), (*shared_expert_gate_)(pass, x).sigmoid());
}

Cost SparseMlp::cost() const {
  const Cost routed = gate_.cost() + routing_cost(gate_.outputs()) + experts_.cost();
  if (!shared_expert_) return routed;
  return routed + shared_expert_->cost() + shared_expert_gate_->cost(/*shares_input=*/true) +
         Cost{.kept = gate_.inputs};
}

}  // namespace ringtune
