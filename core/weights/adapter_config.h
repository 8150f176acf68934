#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/support/files.h"

namespace ringtune {

struct PeftOptions;

class JsonFields;

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// peft's rule for modules_to_save: whether `ending` is the last parts of the name of a module that holds the
// weight.
bool is_inside(std::string_view weight_name, std::string_view ending);

// Which modules get LoRA, and how: peft's adapter_config.json.
class AdapterConfig {
 public:
  // A new adapter for some of the model's linear `modules`.
  AdapterConfig(const PeftOptions& options, std::span<const std::string> modules);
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
  // The module's LoRA settings, or nothing for a module that is left alone.
  std::optional<Shape> shape_for(const std::string& module) const;

  // Whether a weight is trained whole, and saved with the adapter.
  bool saves(const std::string& weight_name) const;
  void also_save(const std::string& module);

  // `commit` is the base model's on the Hub, or empty. `task_type` is peft's name.
  std::string as_json(const PeftOptions& options, const std::string& base_model, const std::string& commit,
                      std::string_view task_type) const;

 private:
  std::shared_ptr<const JsonFields> fields_;
  std::vector<std::string> modules_to_save_;
};

}  // namespace ringtune
