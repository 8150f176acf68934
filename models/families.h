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
std::unique_ptr<Model> declare_llama(const JsonFields& json);
std::unique_ptr<Model> declare_mistral(const JsonFields& json);
std::unique_ptr<Model> declare_phi(const JsonFields& json);
std::unique_ptr<Model> declare_qwen2(const JsonFields& json);
std::unique_ptr<Model> declare_qwen3(const JsonFields& json);

}  // namespace ringtune
