#pragma once

#include <string>

#include "core/hub/cache.h"
#include "core/hub/http.h"
#include "core/hub/lookup.h"
#include "core/hub/settings.h"
#include "core/support/error.h"

namespace ringtune {

// One commit of a repository on the Hub, seen through the standard cache. ModelRepo and DatasetRepo derive
// from it, and decide when the cache answers and when the Hub is asked.
class HubRepo {
 public:
  HubRepo(const HubRepo&) = delete;
  HubRepo& operator=(const HubRepo&) = delete;

  const std::string& commit() const { return commit_; }

 protected:
  // An empty `cache_dir` means the environment's.
  HubRepo(const std::string& name, const std::string& cache_dir, RepoKind kind);
  ~HubRepo() = default;

  bool is_online() const { return settings_.offline_by.empty(); }
  // Rejects when downloads are forbidden. `subject` names what the cache lacks.
  void require_online(const std::string& subject) const;
  void warn_of_cached_copy(const Error& cause) const;
  // Downloads the file into the cache, unless its blob is there already.
  Path store(const std::string& commit, const std::string& file, const RemoteFile& remote);

  std::string name_;
  HubSettings settings_;
  RepoCache cache_;
  HttpClient http_;
  HubLookup hub_;
  std::string commit_;
};

}  // namespace ringtune
