#pragma once

#include <chrono>
#include <string>

#include "core/hub/names.h"
#include "core/hub/url.h"
#include "core/support/files.h"

namespace ringtune {

using Seconds = std::chrono::duration<double>;

// What the environment says about the Hub. The variables mean what they mean to huggingface_hub.
struct HubSettings {
  Url endpoint;  // without a final slash
  Path cache;
  std::string token;         // empty when there is none
  std::string token_source;  // the variable or file that gave it
  std::string offline_by;    // the variable that forbids requests; empty when online
  std::string ca_bundle;     // a file or a folder; empty for the system's
  Seconds lookup_timeout{};
  Seconds download_timeout{};
};

// A non-empty `cache_dir` overrides the environment's cache.
HubSettings read_hub_settings(const std::string& cache_dir, RepoKind kind = RepoKind::kModel);

// The authorities that the environment says to trust. Empty for the system's.
std::string trusted_authorities();

}  // namespace ringtune
