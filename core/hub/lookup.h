#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/hub/http.h"
#include "core/hub/names.h"
#include "core/hub/retry.h"
#include "core/hub/settings.h"

namespace ringtune {

// A file as the Hub describes it. The etag is safe to use in a path.
struct RemoteFile {
  Url url;            // pinned to the commit
  std::string label;  // for messages
  std::string etag;
  std::optional<int64_t> size;
};

struct Lookup {
  // Empty only when a mirror says "not found" and no more: the file, the revision or the repository is
  // missing.
  std::string commit;
  std::optional<RemoteFile> file;
  // The Hub itself has said that the commit has no such file. Only that may enter the cache, where it
  // stays for good: any other 404 may be a proxy's passing fault.
  bool is_certainly_absent = false;
};

// Asks the Hub about the files of one repository, and turns its refusals into errors that say what to do.
class HubLookup {
 public:
  HubLookup(HttpClient& http, const HubSettings& settings, std::string repo, RepoKind kind)
      : http_(http), settings_(settings), repo_(std::move(repo)), kind_(kind) {}

  Lookup look_up(const std::string& revision, const std::string& file, Patience patience);
  [[noreturn]] void reject_unknown_repo(const std::string& revision, const std::string& answer = "") const;
  // For a request about `subject` that failed, and was not refused.
  [[noreturn]] void fail_lookup(const std::string& subject, const HttpResponse& response) const;
  // Does nothing unless the response denies access, or says that the repository or the revision is missing.
  void reject_refusal(const HttpResponse& response, const std::string& revision) const;

 private:
  std::string_view noun() const { return kind_ == RepoKind::kModel ? "model" : "data set"; }
  std::string path() const { return (kind_ == RepoKind::kModel ? "" : "datasets/") + repo_; }
  Url url_of(const std::string& revision, const std::string& file) const;
  HttpResponse describe(Url url);
  std::string token_advice() const;

  HttpClient& http_;
  const HubSettings& settings_;
  std::string repo_;
  RepoKind kind_;
};

}  // namespace ringtune
