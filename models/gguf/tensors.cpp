#include "models/gguf/tensors.h"

#include <ATen/ops/tensor.h>

#include <numeric>

namespace ringtune {
namespace {

// By the module's or the parameter's name in transformers.
std::string name_of(const GgufArchitecture& architecture, const std::string& module) {
  static const std::map<std::string, std::string> names{
      {"embed_tokens", "token_embd"},
      {"embed_tokens_per_layer", "per_layer_token_embd"},
      {"per_layer_model_projection", "per_layer_model_proj"},
      {"per_layer_projection_norm", "per_layer_proj_norm"},
      {"norm", "output_norm"},
      {"final_layernorm", "output_norm"},
      {"lm_head", "output"},
      {"input_layernorm", "attn_norm"},
      {"post_attention_layernorm", "post_attention_norm"},
      {"pre_feedforward_layernorm", "ffn_norm"},
      {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
      {"post_feedforward_layernorm", "post_ffw_norm"},
      {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
      {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
      {"per_layer_input_gate", "inp_gate"},
      {"per_layer_projection", "proj"},
      {"post_per_layer_input_norm", "post_norm"},
      {"layer_scalar", "layer_output_scale.weight"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.qkv_proj", "attn_qkv"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.dense", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"linear_attn.in_proj_qkv", "attn_qkv"},
      {"linear_attn.in_proj_z", "attn_gate"},
      {"linear_attn.in_proj_a", "ssm_alpha"},
      {"linear_attn.in_proj_b", "ssm_beta"},
      {"linear_attn.conv1d", "ssm_conv1d"},
      {"linear_attn.A_log", "ssm_a"},
      {"linear_attn.dt_bias", "ssm_dt.bias"},
      {"linear_attn.norm", "ssm_norm"},
      {"linear_attn.out_proj", "ssm_out"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.gate_up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"mlp.fc1", "ffn_up"},
      {"mlp.fc2", "ffn_down"},
      {"mlp.gate", "ffn_gate_inp"},
      {"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"},
      {"mlp.experts.down_proj", "ffn_down_exps.weight"},
      {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
      {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
      {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
      {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
      {"router.proj", "ffn_gate_inp"},
      {"router.scale", "ffn_gate_inp.scale"},
      {"router.per_expert_scale", "ffn_down_exps.scale"},
      {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
      {"experts.down_proj", "ffn_down_exps.weight"}};
  if (module == "post_attention_layernorm" && !architecture.is("gemma2 gemma3 gemma4 qwen35 qwen35moe"))
    return "ffn_norm";
  if (!names.contains(module)) reject("format: llama.cpp has no place for {}. Leave the option out.", module);
  return names.at(module);
}

std::vector<int64_t> counting(int64_t first, int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// The order in which each run of `outer` x `inner` pieces becomes one of `inner` x `outer`. It leaves alone
// what lies before `first`.
std::vector<int64_t> transposing(int64_t length, int64_t first, int64_t outer, int64_t inner, int64_t piece) {
  std::vector<int64_t> order = counting(0, length);
  for (int64_t at = 0; at < length - first; ++at) {
    const int64_t index = at / piece % (outer * inner);
    order[first + at] += (index % outer * inner + index / outer - index) * piece;
  }
  return order;
}

// transformers keeps the value heads of one key head together, and llama.cpp deals them out in turn.
void deal_value_heads(const JsonFields& json, const std::string& module, ConvertedTensor& tensor) {
  if (!module.starts_with("linear_attn.") || module == "linear_attn.norm") return;
  const auto keys = json.get<int64_t>("linear_num_key_heads", 16);
  const auto values = json.get<int64_t>("linear_num_value_heads", 32);
  const bool is_output = module == "linear_attn.out_proj";
  const int64_t length = tensor.shape.at(is_output ? 1 : 0);
  const int64_t piece = length == values ? 1 : json.get<int64_t>("linear_value_head_dim", 128);
  (is_output ? tensor.columns : tensor.rows) =
      transposing(length, length - values * piece, keys, values / keys, piece);
}

ConvertedTensor converted(const GgufArchitecture& architecture, const Weight& weight) {
  const PlaceInModel place(weight.name);
  const bool has_ending = place.name.ends_with(".weight") || place.name.ends_with(".bias");
  const std::string module = place.name.substr(0, has_ending ? place.name.rfind('.') : std::string::npos);
  ConvertedTensor tensor{(place.block ? fmt::format("blk.{}.", *place.block) : "") +
                             name_of(architecture, module) + place.name.substr(module.size()),
                         &weight, weight.shape};
  if (module == "linear_attn.conv1d") tensor.shape.erase(tensor.shape.begin() + 1);
  if (module == "mlp.shared_expert_gate") tensor.shape.erase(tensor.shape.begin());
  tensor.is_decay = module == "linear_attn.A_log";
  tensor.needs_float32 = tensor.shape.size() == 1 || module == "linear_attn.conv1d" ||
                         tensor.name.ends_with("ffn_gate_inp.weight");
  if (module.ends_with("norm") && module != "linear_attn.norm")
    tensor.offset = architecture.config.norm.gain_offset;
  // These rotate neighbours, where transformers pairs the halves of a head.
  if (architecture.is("llama mistral3 smollm3") &&
      (module == "self_attn.q_proj" || module == "self_attn.k_proj"))
    tensor.rows = transposing(tensor.shape.front(), 0, 2, architecture.config.heads.size / 2, 1);
  deal_value_heads(architecture.config.json, module, tensor);
  return tensor;
}

Tensor selected(const Tensor& value, int64_t dimension, const std::vector<int64_t>& order) {
  return order.empty() ? value : value.index_select(dimension, at::tensor(order));
}

}  // namespace

Tensor ConvertedTensor::with_rows(const Tensor& matrix) const {
  return selected(matrix, shape.size() == 3 ? 1 : 0, rows);
}

Tensor ConvertedTensor::with_columns(const Tensor& matrix) const { return selected(matrix, 1, columns); }

Tensor ConvertedTensor::from(const Tensor& value) const {
  const Tensor ordered = with_columns(with_rows(value)).reshape(shape);
  if (is_decay) return ordered.exp().neg();
  return offset == 0 ? ordered : ordered.add(offset);
}

std::vector<ConvertedTensor> gguf_tensors(const GgufArchitecture& architecture, bool has_own_head) {
  if (has_own_head && architecture.is("gemma2"))
    reject("format: llama.cpp's gemma2 has no head apart from its embedding. Leave the option out.");
  std::vector<ConvertedTensor> tensors;
  for (const Weight& weight : architecture.layers.weights) {
    ConvertedTensor tensor = converted(architecture, weight);
    if (tensor.name == "output.weight" && !has_own_head && !architecture.is("phi2")) continue;
    constexpr std::string_view kJoined = "gate_up_exps";
    const size_t joined = tensor.name.find(kJoined);
    if (joined == std::string::npos) {
      tensors.push_back(std::move(tensor));
      continue;
    }
    tensor.shape[1] /= 2;
    for (int64_t half = 0; const char* name : {"gate_exps", "up_exps"}) {
      ConvertedTensor& part = tensors.emplace_back(tensor);
      part.name.replace(joined, kJoined.size(), name);
      part.rows = counting(half++ * part.shape[1], part.shape[1]);
    }
  }
  return tensors;
}

}  // namespace ringtune
