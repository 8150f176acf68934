#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/support/files.h"
#include "core/weights/lora_targets.h"

namespace ringtune {

class JsonFields;

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// peft's rule for modules_to_save: whether `ending` is the last parts of the name of a module that holds the
// weight.
bool is_inside(std::string_view weight_name, std::string_view ending);

// Which modules get LoRA, and how: peft's adapter_config.json.
class AdapterConfig {
 public:
  // A new adapter for some of the model's linear layers.
  AdapterConfig(const PeftOptions& options, const Layers& layers);
  // Reads a saved adapter's config. Rejects the variants of LoRA that we do not implement.
  explicit AdapterConfig(const Path& folder);

  // What the config says of the adapter as a whole.
  struct Settings {
    std::string place;  // for messages
    int64_t rank;
    double alpha;
    bool uses_rslora;
    std::string task_type;   // peft's name; empty when it has none
    std::string base_model;  // may be empty
    std::optional<std::string> revision;
  };
  Settings settings() const;
  double dropout() const;

  struct Shape {
    int64_t rank;
    double scale;
  };
  // The site's LoRA settings, or nothing for one that is left alone.
  std::optional<Shape> shape_for(const LoraSite& site) const;

  // Whether a weight is trained whole, and saved with the adapter.
  bool saves(const std::string& weight_name) const;
  void also_save(const std::string& module);
  // Whether a weight that is saved stays tied to those that it was tied to.
  bool keeps_ties() const;

  // The tokens whose rows are trained by themselves, by the end of their table's name.
  using TrainedTokens = std::map<std::string, std::vector<int64_t>>;
  TrainedTokens& trained_tokens() { return trained_tokens_; }
  const TrainedTokens& trained_tokens() const { return trained_tokens_; }

  // `commit` is the base model's on the Hub, or empty. `task_type` is peft's name.
  std::string as_json(const PeftOptions& options, const Layers& layers, const std::string& base_model,
                      const std::string& commit, std::string_view task_type) const;

 private:
  void respell(const Layers& layers, nlohmann::json& config) const;

  std::shared_ptr<const JsonFields> fields_;
  std::vector<std::string> modules_to_save_;
  TrainedTokens trained_tokens_;
};

}  // namespace ringtune
