#include "models/families.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/support/json.h"

namespace ringtune {
namespace {

using Declare = std::unique_ptr<Model> (*)(const JsonFields&);

// By model_type.
const std::map<std::string, Declare>& families() {
  static const std::map<std::string, Declare> all{
      {"bart", declare_bart},
      {"bert", declare_bert},
      {"distilbert", declare_distilbert},
      {"gemma2", declare_gemma2},
      {"gemma3_text", declare_gemma3},
      {"gemma4_text", declare_gemma4},
      {"gemma4_unified_text", declare_gemma4_unified},
      {"llama", declare_llama},
      {"m2m_100", declare_m2m_100},
      {"mbart", declare_mbart},
      {"ministral", declare_ministral},
      {"ministral3", declare_ministral3},
      {"mistral", declare_mistral},
      {"mixtral", declare_mixtral},
      {"modernbert", declare_modernbert},
      {"pegasus", declare_pegasus},
      {"phi", declare_phi},
      {"phi3", declare_phi3},
      {"qwen2", declare_qwen2},
      {"qwen3", declare_qwen3},
      {"qwen3_5_moe_text", declare_qwen3_5_moe},
      {"qwen3_5_text", declare_qwen3_5},
      {"qwen3_moe", declare_qwen3_moe},
      {"roberta", declare_roberta},
      {"smollm3", declare_smollm3},
      {"t5", declare_t5},
      {"xlm-roberta", declare_xlm_roberta},
  };
  return all;
}

// A model for images or sound, whose text_config describes a text model.
struct Wrapper {
  std::string text_type;  // unless text_config names another
  bool is_tied;           // unless the config says
  std::string family;     // if it is not the text model's
};

const std::map<std::string, Wrapper>& wrappers() {
  static const std::map<std::string, Wrapper> all{
      {"gemma3", {"gemma3_text", true}},
      {"gemma4", {"gemma4_text", true}},
      {"gemma4_unified", {"gemma4_unified_text", true}},
      {"mistral3", {"mistral", true, "Mistral3"}},
      {"qwen3_5", {"qwen3_5_text", false}},
      {"qwen3_5_moe", {"qwen3_5_moe_text", false}},
  };
  return all;
}

std::unique_ptr<Model> declare_text_model(const JsonFields& config) {
  const auto type = config.require<std::string>("model_type");
  if (!families().contains(type)) {
    std::set<std::string> known;
    for (const auto& entry : families()) known.insert(entry.first);
    for (const auto& entry : wrappers()) known.insert(entry.first);
    reject("{}: the architecture \"{}\" is not supported. Use a model whose model_type is one of: {}.",
           config.place(), type, fmt::join(known, ", "));
  }
  if (!type.starts_with("gemma4") && !config.child("per_layer_config").json().empty())
    config.reject_value("per_layer_config", "empty: settings for single layers are not supported");
  return families().at(type)(config);
}

std::unique_ptr<Model> declare_wrapped(const JsonFields& config, const Wrapper& wrapper) {
  const JsonFields given = config.child("text_config");
  Json text = given.json();
  // Only a wrapper with a name of its own takes several kinds of text model.
  if (wrapper.family.empty() || !given.has("model_type")) text["model_type"] = wrapper.text_type;
  text["tie_word_embeddings"] =
      config.get("tie_word_embeddings", given.get("tie_word_embeddings", wrapper.is_tied));
  // This wrapper does not apply the cap.
  if (wrapper.text_type == "gemma3_text") text.erase("final_logit_softcapping");
  std::unique_ptr<Model> model = declare_text_model({std::move(text), given.place()});
  model->wrap(wrapper.family);
  return model;
}

void check_quantisation(const JsonFields& config) {
  if (!config.has("quantization_config")) return;
  const JsonFields fields = config.child("quantization_config");
  const auto method = fields.get<std::string>("quant_method", "bitsandbytes");
  if (method == "bitsandbytes" && fields.get("load_in_4bit", fields.get("_load_in_4bit", false))) return;
  reject(
      "{}: the model is already quantised (\"quantization_config\": {}), and only bitsandbytes' 4 bits are "
      "read. Use the original model: ringtune quantises it while loading.",
      config.place(), method == "bitsandbytes" ? "8 bits" : method);
}

}  // namespace

std::unique_ptr<Model> declare_model(const JsonFields& config) {
  const auto wrapper = wrappers().find(config.require<std::string>("model_type"));
  std::unique_ptr<Model> model =
      wrapper != wrappers().end() ? declare_wrapped(config, wrapper->second) : declare_text_model(config);
  check_quantisation(config);
  return model;
}

}  // namespace ringtune
