#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/support/files.h"

namespace ringtune {

class ModelRepo;

// A model's files: a local folder, or a Hub repository seen through the standard Hugging Face cache.
class ModelFiles {
 public:
  // An empty `cache_dir` means the environment's. When `revision` is a commit, whatever the cache already
  // knows (a file, or its absence) costs no request.
  ModelFiles(const std::string& name_or_path, const std::string& revision, const std::string& cache_dir);

  const std::string& name() const;
  // The commit that all files come from; empty for a folder.
  const std::string& commit() const;

  // Downloads the file if need be. Nothing when the model has no such file; also, with a warning, when the
  // cache knows nothing of it and the Hub cannot be asked.
  std::optional<Path> find(const std::string& file) const;
  // Like find(), but a missing file is rejected.
  Path require(const std::string& file) const;
  // Whether find would give a path. Downloads nothing.
  bool has(const std::string& file) const;

 private:
  std::optional<Path> find_in_folder(const std::string& file) const;
  bool holds_gguf() const;

  std::string name_;
  std::string commit_;
  std::shared_ptr<ModelRepo> repo_;  // null for a folder
};

}  // namespace ringtune
