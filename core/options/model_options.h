#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringtune {

enum class Defaults { kRingtune, kTrl };

inline constexpr const char* kAutoTask = "auto";

// What a command such as `ringtune dpo` sets, unless the user does.
struct CommandDefaults {
  Defaults defaults = Defaults::kRingtune;
  const char* task = kAutoTask;
};

struct ModelOptions {
  std::string model_name_or_path;
  std::string model_revision = "main";
  std::string tokenizer_name_or_path;
  std::string cache_dir;
  std::string adapter;
  bool random_init = false;
  std::string task = kAutoTask;
  std::string lora_task_type;
  Defaults defaults = Defaults::kRingtune;
  std::optional<bool> keep_head;
  std::vector<std::string> class_weights;
  double label_smoothing_factor = 0;
  std::optional<double> threshold;
  std::optional<double> neftune_noise_alpha;
};

}  // namespace ringtune
