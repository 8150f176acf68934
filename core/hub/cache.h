#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/hub/names.h"
#include "core/support/files.h"

namespace ringtune {

// One repository's part of the Hugging Face cache, laid out as huggingface_hub lays it out:
//   blobs/ETAG              the bytes
//   snapshots/COMMIT/FILE   a link to a blob
//   .no_exist/COMMIT/FILE   the commit has no such file
//   refs/REVISION           the commit that a branch or tag last pointed to
// and ringtune adds listings/COMMIT, which names all files of a data set. Callers have validated every name.
class RepoCache {
 public:
  RepoCache(const Path& cache, const std::string& repo, RepoKind kind);

  // The commit that `revision` stands for, if the cache knows anything of its files.
  std::optional<std::string> known_commit(const std::string& revision) const;
  std::optional<Path> find(const std::string& commit, const std::string& file) const;
  bool is_known_absent(const std::string& commit, const std::string& file) const;

  std::optional<std::string> listing(const std::string& commit) const;

  // These three only spare later requests, so they do nothing in a read-only cache.
  void remember_revision(const std::string& revision, const std::string& commit) const;
  void remember_listing(const std::string& commit, const std::string& text) const;
  void remember_absence(const std::string& commit, const std::string& file) const;

  // Adds a file to a snapshot. Of all processes that need the blob, one calls `create_blob`; the others wait.
  Path add(const std::string& commit, const std::string& file, const std::string& etag,
           const std::function<void(const Path& blob)>& create_blob) const;

 private:
  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path absences(const std::string& commit) const { return folder_ / ".no_exist" / commit; }

  Path folder_;
  Path locks_;
};

}  // namespace ringtune
