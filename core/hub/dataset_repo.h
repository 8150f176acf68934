#pragma once

#include <string>
#include <vector>

#include "core/hub/repo.h"

namespace ringtune {

// A data set on the Hub. Its files have no fixed names, so the Hub's API lists them.
class DatasetRepo : public HubRepo {
 public:
  // When `revision` is a commit, what the cache knows of it costs no request.
  DatasetRepo(const std::string& name, const std::string& revision, const std::string& cache_dir);

  // The paths of all its files, sorted.
  std::vector<std::string> paths();
  // Downloads one of them if need be.
  Path file(const std::string& path);

 private:
  Url api(const std::string& rest) const;
  HttpResponse ask(const Url& url, const std::string& revision, Patience patience);
  std::string ask_for_commit(const std::string& revision, Patience patience);
};

}  // namespace ringtune
