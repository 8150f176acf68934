#include "core/hub/model_repo.h"

#include "core/hub/names.h"
#include "core/support/error.h"
#include "core/support/log.h"

namespace ringtune {

ModelRepo::ModelRepo(const std::string& name, const std::string& revision, const std::string& cache_dir)
    : HubRepo(name, cache_dir, RepoKind::kModel) {
  commit_ = cache_.known_commit(revision).value_or("");
  if (commit_.empty()) {
    require_online(fmt::format(R"("{}" is not a folder here, and its revision "{}")", name, revision));
    make_contact(revision, Patience::kFull);
  } else if (is_online() && !is_commit(revision)) {
    try_contact(revision);
  }
}

bool ModelRepo::has(const std::string& file) {
  const std::scoped_lock lock(mutex_);
  if (cache_knows(file)) return cache_.find(commit_, file).has_value();
  return can_ask_hub() && look_up(file);
}

std::optional<Path> ModelRepo::find(const std::string& file) {
  const std::scoped_lock lock(mutex_);
  if (cache_knows(file)) return cache_.find(commit_, file);
  if (can_ask_hub()) return fetch(file);
  log::warn(
      fmt::format("{}/{} is not in the cache, and the Hub cannot be asked. Assuming that the model has none.",
                  name_, file));
  return std::nullopt;
}

std::optional<Path> ModelRepo::insist_on(const std::string& file) {
  const std::scoped_lock lock(mutex_);
  if (cache_knows(file)) return cache_.find(commit_, file);
  require_online(name_ + "/" + file);
  try {
    if (contact_ != Contact::kMade) make_contact(commit_, Patience::kFull);
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("{}/{} is not in the cache, and {}", name_, file, error.what()));
  }
  return fetch(file);
}

// Learns the commit, and proves that the server has it. Only after that does a bare 404 mean "no such file".
void ModelRepo::make_contact(const std::string& revision, Patience patience) {
  // Some mirrors name the commit only along with a file that exists.
  for (const char* file : {"config.json", "adapter_config.json", "tokenizer_config.json", "README.md"}) {
    const Lookup found = hub_.look_up(revision, file, patience);
    if (found.commit.empty()) continue;
    // Storing comes first, so that a read-only cache stays with the commit that it has.
    if (found.is_certainly_absent) {
      cache_.remember_absence(found.commit, file);
    } else if (found.file && !cache_.find(found.commit, file)) {
      store(found.commit, file, *found.file);
    }
    cache_.remember_revision(revision, found.commit);
    commit_ = found.commit;
    contact_ = Contact::kMade;
    return;
  }
  hub_.reject_unknown_repo(revision);
}

// Asks the Hub only briefly, since the cache has a commit to fall back on.
void ModelRepo::try_contact(const std::string& revision) {
  try {
    make_contact(revision, Patience::kBrief);
  } catch (const Error& error) {
    contact_ = Contact::kFailed;
    warn_of_cached_copy(error);
  }
}

bool ModelRepo::can_ask_hub() {
  if (is_online() && contact_ == Contact::kUntried) try_contact(commit_);
  return contact_ == Contact::kMade;
}

bool ModelRepo::cache_knows(const std::string& file) const {
  return cache_.find(commit_, file) || cache_.is_known_absent(commit_, file) || not_found_.contains(file);
}

std::optional<RemoteFile> ModelRepo::look_up(const std::string& file) {
  const Lookup found = hub_.look_up(commit_, file, Patience::kFull);
  if (found.is_certainly_absent) cache_.remember_absence(commit_, file);
  if (!found.file) not_found_.insert(file);
  return found.file;
}

std::optional<Path> ModelRepo::fetch(const std::string& file) {
  const std::optional<RemoteFile> remote = look_up(file);
  if (!remote) return std::nullopt;
  return store(commit_, file, *remote);
}

}  // namespace ringtune
