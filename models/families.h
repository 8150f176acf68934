#pragma once

#include <memory>

#include "core/layers/model.h"

namespace ringtune {

class JsonFields;

// The model that config.json describes, without weights. Rejects a family or a setting that we do not
// implement.
std::unique_ptr<Model> declare_model(const JsonFields& config);

// Each family, whatever the config's model_type says.
std::unique_ptr<Model> declare_bart(const JsonFields& json);
std::unique_ptr<Model> declare_bert(const JsonFields& json);
std::unique_ptr<Model> declare_distilbert(const JsonFields& json);
std::unique_ptr<Model> declare_gemma2(const JsonFields& json);
std::unique_ptr<Model> declare_gemma3(const JsonFields& json);
std::unique_ptr<Model> declare_gemma4(const JsonFields& json);
std::unique_ptr<Model> declare_gemma4_unified(const JsonFields& json);
std::unique_ptr<Model> declare_llama(const JsonFields& json);
std::unique_ptr<Model> declare_m2m_100(const JsonFields& json);
std::unique_ptr<Model> declare_mbart(const JsonFields& json);
std::unique_ptr<Model> declare_ministral(const JsonFields& json);
std::unique_ptr<Model> declare_ministral3(const JsonFields& json);
std::unique_ptr<Model> declare_mistral(const JsonFields& json);
std::unique_ptr<Model> declare_mixtral(const JsonFields& json);
std::unique_ptr<Model> declare_modernbert(const JsonFields& json);
std::unique_ptr<Model> declare_pegasus(const JsonFields& json);
std::unique_ptr<Model> declare_phi(const JsonFields& json);
std::unique_ptr<Model> declare_phi3(const JsonFields& json);
std::unique_ptr<Model> declare_qwen2(const JsonFields& json);
std::unique_ptr<Model> declare_qwen3(const JsonFields& json);
std::unique_ptr<Model> declare_qwen3_5(const JsonFields& json);
std::unique_ptr<Model> declare_qwen3_5_moe(const JsonFields& json);
std::unique_ptr<Model> declare_qwen3_moe(const JsonFields& json);
std::unique_ptr<Model> declare_roberta(const JsonFields& json);
std::unique_ptr<Model> declare_smollm3(const JsonFields& json);
std::unique_ptr<Model> declare_t5(const JsonFields& json);
std::unique_ptr<Model> declare_xlm_roberta(const JsonFields& json);

}  // namespace ringtune
