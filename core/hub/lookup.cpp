#include "core/hub/lookup.h"

#include "core/hub/names.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<int64_t> size_of(const HttpResponse& response) {
  if (response.headers.contains("x-linked-size")) return leading_number(response.header("x-linked-size"));
  // A redirect's Content-Length is that of its own body, not the file's.
  return response.redirect ? std::nullopt : leading_number(response.header("content-length"));
}

// A redirect to the storage network, whose own headers describe its copy rather than the Hub's file.
bool hands_over_to_storage(const HttpResponse& response, const Url& from, const Url& endpoint) {
  return response.redirect && response.redirect->origin != from.origin &&
         !is_on_hub(*response.redirect, endpoint) && response.headers.contains("x-repo-commit");
}

}  // namespace

Lookup HubLookup::look_up(const std::string& revision, const std::string& file, Patience patience) {
  const std::string label = repo_ + "/" + file;
  const std::string& hub = settings_.endpoint.origin;
  Retry retry(patience);
  HttpResponse response;
  do {
    response = describe(url_of(revision, file));
  } while (retry.wait_after(response, label));

  reject_refusal(response, revision);
  const bool missing = response.failure.empty() && response.status == 404;
  if (!missing && !response.succeeded() && !response.redirect) fail_lookup(label, response);

  const std::string commit = response.header("x-repo-commit");
  if (missing && commit.empty()) return {};
  const std::string etag = etag_of(response);
  if (!is_commit(commit) || (!missing && !is_safe_etag(etag))) {
    fail(
        "{} does not answer like a Hugging Face Hub: it gave no valid {} for {}. Check HF_ENDPOINT and the "
        "proxy variables.",
        hub, is_commit(commit) ? "ETag" : "X-Repo-Commit", label);
  }
  if (is_commit(revision) && commit != revision) {
    fail(
        "{} was asked for {} at commit {}, but offered commit {}. Run again, or unset HF_ENDPOINT if it is a "
        "mirror.",
        hub, label, revision, commit);
  }
  if (missing)
    return {.commit = commit, .is_certainly_absent = response.header("x-error-code") == "EntryNotFound"};
  return {.commit = commit,
          .file = RemoteFile{
              .url = url_of(commit, file), .label = label, .etag = etag, .size = size_of(response)}};
}

void HubLookup::reject_unknown_repo(const std::string& revision, const std::string& answer) const {
  reject(
      "\"{}\" is not a folder here, and {} shows no such {} at revision \"{}\"{}. Check the spelling. If "
      "it is right, {}",
      repo_, settings_.endpoint.origin, noun(), revision, answer, token_advice());
}

void HubLookup::fail_lookup(const std::string& subject, const HttpResponse& response) const {
  fail("cannot look up {} at {} ({}). Check the network, HF_ENDPOINT and the proxy variables.", subject,
       settings_.endpoint.origin, response.outcome());
}

Url HubLookup::url_of(const std::string& revision, const std::string& file) const {
  return {.text = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint.text, path(), url_escape(revision),
                              url_escape(file, "/")),
          .origin = settings_.endpoint.origin};
}

// Follows renames and the Hub's inner redirects. The result is a redirect only if it points to storage.
HttpResponse HubLookup::describe(Url url) {
  std::map<std::string, std::string> said_on_the_way;
  for (int hops = 0; hops <= HttpClient::kMaxRedirects; ++hops) {
    HttpResponse response = http_.head(url);
    for (const auto& [name, value] : said_on_the_way) response.headers[name] = value;
    if (!response.redirect || hands_over_to_storage(response, url, settings_.endpoint)) return response;
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (response.headers.contains(name)) said_on_the_way[name] = response.header(name);
    }
    url = *response.redirect;
  }
  return {.failure = "too many redirects", .failure_is_lasting = true};
}

std::string HubLookup::token_advice() const {
  if (settings_.token.empty()) {
    return "set HF_TOKEN to a token from https://huggingface.co/settings/tokens, or run `hf auth login`.";
  }
  return fmt::format("check that the token in {} is valid and may read it, or set HF_TOKEN to one that is.",
                     settings_.token_source);
}

void HubLookup::reject_refusal(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const std::string& hub = settings_.endpoint.origin;
  const bool is_explained = !response.explanation.empty();
  const std::string answer = is_explained ? fmt::format(" ({})", response.outcome()) : "";
  if (code == "GatedRepo") {
    reject("{} is a gated {}{}. Accept its terms at {}/{}, then {}", repo_, noun(), answer, hub, path(),
           token_advice());
  }
  if (code == "RevisionNotFound") {
    reject("{} has no revision \"{}\". Give one of its branches, tags or commits.", repo_, revision);
  }
  if (response.status == 401 && code.empty() && is_explained && !settings_.token.empty()) {
    reject(
        "{} does not accept the token in {}{}. Tokens expire: run `hf auth login` again, or set HF_TOKEN to "
        "a new one. A public {} needs none: set HF_HUB_DISABLE_IMPLICIT_TOKEN=1.",
        hub, settings_.token_source, answer, noun());
  }
  // The Hub answers a mistyped name as it does a private one, so as not to reveal which exist.
  if (code == "RepoNotFound" || response.status == 401) reject_unknown_repo(revision, answer);
  if (response.status != 403) return;
  if (is_explained)
    reject("{} refuses access to {}{}. If that is about your rights, {}", hub, repo_, answer, token_advice());
  reject(
      "\"{}\" is not a folder here, and {} refuses to show its revision \"{}\" (HTTP status 403). Check the "
      "spelling, and that no mirror or proxy blocks this {}. If it is private, {}",
      repo_, hub, revision, noun(), token_advice());
}

}  // namespace ringtune
