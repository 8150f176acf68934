#pragma once

#include <string>
#include <vector>

#include "core/hub/cache.h"
#include "core/hub/lookup.h"

namespace ringtune {

// One commit of a data set on the Hub, seen through the standard cache.
class DatasetRepo {
 public:
  // When `revision` is a commit, what the cache knows of it costs no request.
  DatasetRepo(const std::string& name, const std::string& revision, const std::string& cache_dir);

  const std::string& commit() const { return commit_; }
  // The paths of all its files, sorted.
  std::vector<std::string> paths();
  // Downloads one of them if need be.
  Path file(const std::string& path);

 private:
  Url api(const std::string& rest) const;
  HttpResponse ask(const Url& url, const std::string& revision, Patience patience);
  std::string ask_for_commit(const std::string& revision, Patience patience);
  void require_online(const std::string& subject) const;

  std::string name_;
  HubSettings settings_;
  RepoCache cache_;
  HttpClient http_;
  HubLookup hub_;
  std::string commit_;
};

}  // namespace ringtune
