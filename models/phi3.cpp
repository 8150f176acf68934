// Phi-3 and Phi-4: Llama with fused projections, and LongRoPE.
#include "models/families.h"
#include "models/llama.h"

namespace ringtune {
namespace {

// Early configs have other names for LongRoPE.
JsonFields with_longrope_by_name(const JsonFields& json) {
  Json config = json.json();
  for (const char* place : {"/rope_scaling/type", "/rope_scaling/rope_type", "/rope_parameters/rope_type"}) {
    const Json::json_pointer type(place);
    if (config.contains(type) && (config[type] == "su" || config[type] == "yarn")) config[type] = "longrope";
  }
  return {std::move(config), json.place()};
}

}  // namespace

std::unique_ptr<Model> declare_phi3(const JsonFields& json) {
  constexpr std::string_view kDefaults =
      R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
          "rms_norm_eps": 1e-5, "pad_token_id": 32000})";
  LlamaConfig config(with_defaults(with_longrope_by_name(json), kDefaults), "Phi3",
                     /*default_rotary_share=*/1);
  config.attention.is_fused = config.mlp.is_fused = true;
  config.attention.output_dropout = config.mlp.output_dropout = probability_field(json, "resid_pdrop");
  config.windows = config.read_windows([](int64_t /*block*/) { return true; });
  return declare_llama_like(config);
}

}  // namespace ringtune
