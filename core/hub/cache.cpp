#include "core/hub/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "core/hub/names.h"
#include "core/support/error.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string repo, RepoKind kind) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  return (kind == RepoKind::kModel ? "models--" : "datasets--") + repo;
}

// Follows links, so one whose blob was deleted does not count.
bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// Creates the folder if need be. On false, errno says why it cannot be written to.
bool make_writable_folder(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  errno = error.value();
  return !error && access(folder.c_str(), W_OK) == 0;
}

void link_to_blob(const Path& link, const Path& blob) {
  std::error_code error;
  fs::remove(link, error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  // Where there are no symbolic links, as on mounted object stores, snapshots hold the files themselves.
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported ||
      error == std::errc::function_not_supported) {
    fs::rename(blob, link, error);
  }
  if (!is_file(link))
    fail("cannot create {}: {}. Set HF_HOME to another folder.", link.string(), error.message());
}

}  // namespace

RepoCache::RepoCache(const Path& cache, const std::string& repo, RepoKind kind)
    : folder_(cache / folder_name(repo, kind)), locks_(cache / ".locks" / folder_name(repo, kind)) {}

std::optional<std::string> RepoCache::known_commit(const std::string& revision) const {
  std::string commit = revision;
  if (const Path ref = folder_ / "refs" / revision; !is_commit(revision)) {
    if (!is_file(ref)) return std::nullopt;
    commit = without_outer_space(read_file(ref));
  }
  if (!is_commit(commit) || !(is_folder(snapshot(commit)) || is_folder(absences(commit))))
    return std::nullopt;
  return commit;
}

std::optional<Path> RepoCache::find(const std::string& commit, const std::string& file) const {
  Path path = snapshot(commit) / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

bool RepoCache::is_known_absent(const std::string& commit, const std::string& file) const {
  return is_file(absences(commit) / file);
}

void RepoCache::remember_revision(const std::string& revision, const std::string& commit) const {
  if (revision == commit || known_commit(revision) == commit) return;
  const Path ref = folder_ / "refs" / revision;
  // huggingface_hub takes a ref without a snapshot for a corrupt cache.
  std::error_code ignored;
  fs::create_directories(snapshot(commit), ignored);
  if (make_writable_folder(ref.parent_path())) write_file(ref, commit);
}

std::optional<std::string> RepoCache::listing(const std::string& commit) const {
  const Path file = folder_ / "listings" / commit;
  return is_file(file) ? std::optional(read_file(file)) : std::nullopt;
}

void RepoCache::remember_listing(const std::string& commit, const std::string& text) const {
  if (make_writable_folder(folder_ / "listings")) write_file(folder_ / "listings" / commit, text);
}

void RepoCache::remember_absence(const std::string& commit, const std::string& file) const {
  const Path marker = absences(commit) / file;
  if (!is_file(marker) && make_writable_folder(marker.parent_path())) write_file(marker, "");
}

Path RepoCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                    const std::function<void(const Path& blob)>& create_blob) const {
  const Path blob = folder_ / "blobs" / etag;
  Path link = snapshot(commit) / file;
  for (const Path& folder : {locks_, blob.parent_path(), link.parent_path()}) {
    if (make_writable_folder(folder)) continue;
    const std::string cause = system_error_text();
    reject(
        "cannot add {} to the cache, because {} cannot be written to: {}. Set HF_HOME or HF_HUB_CACHE to a "
        "folder that can.",
        file, folder.string(), cause);
  }

  const File lock(locks_ / (etag + ".lock"), O_RDWR | O_CREAT);
  fchmod(lock.descriptor(), 0664);  // the other users of a shared cache must be able to wait for it
  if (lock.try_lock() == File::Lock::kHeldByAnother) {
    log::note(fmt::format("Waiting for another process that is downloading {}.", file));
  }
  lock.lock();

  if (is_file(link)) return link;
  if (!is_file(blob)) create_blob(blob);
  link_to_blob(link, blob);
  return link;
}

}  // namespace ringtune
