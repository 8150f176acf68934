// SmolLM3: Llama, with some blocks that do not rotate.
#include "models/families.h"
#include "models/llama.h"

namespace ringtune {

std::unique_ptr<Model> declare_smollm3(const JsonFields& json) {
  constexpr std::string_view kDefaults =
      R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
          "tie_word_embeddings": true, "pad_token_id": 128004})";
  LlamaConfig config(with_defaults(json, kDefaults), "SmolLM3");
  config.attention.qkv_bias = config.attention.output_bias = json.get("attention_bias", false);
  config.mlp.has_bias = json.get("mlp_bias", false);

  // Despite its name, this list has 1 for a block that does rotate.
  const Json listed = json.json().value("no_rope_layers", Json());
  if (!listed.is_null() && (!listed.is_array() || std::ssize(listed) < config.blocks ||
                            !std::ranges::all_of(listed, &Json::is_number)))
    json.reject_value("no_rope_layers", "a list with 0 or 1 for each layer");
  const int64_t interval = size_field(json, "no_rope_layer_interval", 4);
  for (int64_t block = 0; block < config.blocks; ++block)
    config.rotates[block] = listed.is_null() ? (block + 1) % interval != 0 : listed[block] != 0;
  config.windows = config.read_windows(
      [&](int64_t block) { return json.get("use_sliding_window", false) && !config.rotates[block]; });
  return declare_llama_like(config);
}

}  // namespace ringtune
