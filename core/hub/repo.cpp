#include "core/hub/repo.h"

#include "core/hub/download.h"
#include "core/support/log.h"

namespace ringtune {

HubRepo::HubRepo(const std::string& name, const std::string& cache_dir, RepoKind kind)
    : name_(name),
      settings_(read_hub_settings(cache_dir, kind)),
      cache_(settings_.cache, name, kind),
      http_(settings_),
      hub_(http_, settings_, name, kind) {}

void HubRepo::require_online(const std::string& subject) const {
  if (is_online()) return;
  reject(
      "{} is not in the cache at {}. {} forbids downloading it: unset that, or run `ringtune download` first "
      "where there is a network.",
      subject, settings_.cache.string(), settings_.offline_by);
}

void HubRepo::warn_of_cached_copy(const Error& cause) const {
  log::warn(fmt::format("using the cached copy of {} (commit {:.7}): {}", name_, commit_, cause.what()));
}

Path HubRepo::store(const std::string& commit, const std::string& file, const RemoteFile& remote) {
  return cache_.add(commit, file, remote.etag, [&](const Path& blob) { download(http_, remote, blob); });
}

}  // namespace ringtune
