#include "core/hub/dataset_repo.h"

#include <algorithm>
#include <set>

#include "core/support/json.h"

namespace ringtune {
namespace {

// From a header such as: <URL>; rel="next"
std::optional<Url> next_page_in(const std::string& links) {
  const size_t end = links.rfind('>', links.find("rel=\"next\""));
  const size_t start = links.rfind('<', end);
  if (links.find("rel=\"next\"") == std::string::npos || start == std::string::npos) return std::nullopt;
  return parse_url(links.substr(start + 1, end - start - 1));
}

std::string text_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

}  // namespace

DatasetRepo::DatasetRepo(const std::string& name, const std::string& revision, const std::string& cache_dir)
    : HubRepo(name, cache_dir, RepoKind::kDataset) {
  if (!is_repo_name(name) || !is_inner_path(revision))
    reject(R"("{}" at "{}" is neither a local path nor a data set on the Hub. Check the spelling.)", name,
           revision);
  if (is_commit(revision)) {
    commit_ = revision;
    return;
  }
  commit_ = cache_.known_commit(revision).value_or("");
  if (commit_.empty()) {
    require_online(fmt::format("\"{}\" is not a path here, and", name));
    commit_ = ask_for_commit(revision, Patience::kFull);
  } else if (is_online()) {
    try {
      commit_ = ask_for_commit(revision, Patience::kBrief);
    } catch (const Error& error) {
      warn_of_cached_copy(error);
    }
  }
  cache_.remember_revision(revision, commit_);
}

Url DatasetRepo::api(const std::string& rest) const {
  return {fmt::format("{}/api/datasets/{}/{}", settings_.endpoint.text, name_, rest),
          settings_.endpoint.origin};
}

HttpResponse DatasetRepo::ask(const Url& url, const std::string& revision, Patience patience) {
  HttpResponse response = call_patiently(
      http_, {.method = "GET", .url = url, .timeout = settings_.download_timeout}, name_, patience);
  hub_.reject_refusal(response, revision);
  if (response.failure.empty() && response.status == 404) hub_.reject_unknown_repo(revision);
  if (!response.succeeded()) hub_.fail_lookup(name_, response);
  return response;
}

std::string DatasetRepo::ask_for_commit(const std::string& revision, Patience patience) {
  const HttpResponse response = ask(api("revision/" + url_escape(revision)), revision, patience);
  std::string commit = text_in(Json::parse(response.body, nullptr, /*allow_exceptions=*/false), "sha");
  if (!is_commit(commit))
    fail("{} gave no commit for {}. Check HF_ENDPOINT and the proxy variables.", settings_.endpoint.origin,
         name_);
  return commit;
}

// The files that a cache happens to hold may be only some of a split's, so they never stand in for the list.
std::vector<std::string> DatasetRepo::paths() {
  const Json known = Json::parse(cache_.listing(commit_).value_or(""), nullptr, /*allow_exceptions=*/false);
  const auto is_path = [](const Json& path) {
    return path.is_string() && is_inner_path(path.get<std::string>());
  };
  if (known.is_array() && std::ranges::all_of(known, is_path)) return known.get<std::vector<std::string>>();

  require_online("the list of the files of " + name_);
  std::set<std::string> paths;
  std::set<std::string> pages;
  std::optional<Url> page = api(fmt::format("tree/{}?recursive=true", commit_));
  while (page) {
    const HttpResponse response = ask(*page, commit_, Patience::kFull);
    const Json entries = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
    if (!entries.is_array() || !pages.insert(page->text).second)
      fail("{} gave no list of the files of {}. Check HF_ENDPOINT.", settings_.endpoint.origin, name_);
    for (const Json& entry : entries) {
      if (text_in(entry, "type") == "file" && is_inner_path(text_in(entry, "path")))
        paths.insert(text_in(entry, "path"));
    }
    page = next_page_in(response.header("link"));
  }
  cache_.remember_listing(commit_, json_text(Json(paths)));
  return {paths.begin(), paths.end()};
}

Path DatasetRepo::file(const std::string& path) {
  if (std::optional<Path> cached = cache_.find(commit_, path)) return *std::move(cached);
  require_online(name_ + "/" + path);
  const std::optional<RemoteFile> remote = hub_.look_up(commit_, path, Patience::kFull).file;
  if (!remote)
    fail("{} lists {}/{}, but does not serve it. Run again.", settings_.endpoint.origin, name_, path);
  return store(commit_, path, *remote);
}

}  // namespace ringtune
