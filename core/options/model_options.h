#pragma once

#include <optional>
#include <string>

namespace ringtune {

enum class Defaults { kRingtune, kTrl };

inline constexpr const char* kAutoTask = "auto";

struct ModelOptions {
  std::string model_name_or_path;
  std::string model_revision = "main";
  std::string cache_dir;
  std::string adapter;
  bool random_init = false;
  std::string task = kAutoTask;
  Defaults defaults = Defaults::kRingtune;
  std::optional<bool> keep_head;
};

}  // namespace ringtune
