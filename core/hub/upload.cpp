#include "core/hub/upload.h"

#include <fcntl.h>

#include <algorithm>

#include "core/hub/names.h"
#include "core/hub/retry.h"
#include "core/support/digest.h"
#include "core/support/log.h"
#include "core/support/numbers.h"

namespace ringtune {
namespace {

constexpr const char* kLfsType = "application/vnd.git-lfs+json";

std::vector<std::string> headers_for(const char* type) {
  return {fmt::format("Content-Type: {}", type),
          fmt::format("Accept: {}", type == std::string_view(kLfsType) ? type : "*/*")};
}

Url address_in(const JsonFields& object, const std::string& key) {
  const std::optional<Url> url = parse_url(object.require<std::string>(key));
  if (!url) object.reject_value(key, "an http or https address");
  return *url;
}

// The Hub decides by a file's size and its first bytes whether it goes through Git LFS.
Json description_of(const FileToUpload& upload) {
  const File file(upload.path, O_RDONLY);
  std::string sample(std::min<int64_t>(file.size(), 512), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(sample)));
  return {{"path", upload.name}, {"size", file.size()}, {"sample", base64(sample)}};
}

}  // namespace

HubUploader::HubUploader(const std::string& name, const std::string& branch, bool is_private)
    : settings_(read_hub_settings("")),
      http_(settings_),
      name_(name),
      branch_(branch.empty() ? "main" : branch) {
  if (!is_repo_name(name))
    reject("\"{}\" cannot be a repository's name. Set hub_model_id to NAME or OWNER/NAME.", name);
  if (!is_inner_path(branch_)) reject("\"{}\" cannot be a branch's name. Correct hub_revision.", branch_);
  if (!settings_.offline_by.empty()) reject("{} forbids uploading. Unset it.", settings_.offline_by);
  if (settings_.token.empty())
    reject("uploading needs a token that may write. Set HF_TOKEN, or run `hf auth login`.");
  create(is_private);
  if (branch_ == "main") return;
  const HttpResponse response =
      post(fmt::format("/api/models/{}/branch/{}", name_, url_escape(branch_)), "{}");
  if (response.status != 409) answer_of(response, "create the branch " + branch_);
}

HttpResponse HubUploader::post(const std::string& path, std::string body, const char* type) {
  const Url url{settings_.endpoint.text + path, settings_.endpoint.origin};
  return call_patiently(http_, {.url = url, .headers = headers_for(type), .body = std::move(body)}, name_);
}

Json HubUploader::answer_of(const HttpResponse& response, std::string_view step) const {
  if (!response.succeeded()) {
    fail("cannot {} for {} at {} ({}). {}", step, name_, settings_.endpoint.origin, response.outcome(),
         response.is_refusal()
             ? fmt::format("Check that the token in {} may write there, or set hub_model_id.",
                           settings_.token_source)
             : "Check the network, HF_ENDPOINT and the proxy variables.");
  }
  Json answer = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
  return answer.is_object() ? answer : Json::object();
}

void HubUploader::create(bool is_private) {
  const size_t slash = name_.find('/');
  const bool has_owner = slash != std::string::npos;
  // Older Hubs know only the second of the two keys.
  const Json request{{"name", name_.substr(has_owner ? slash + 1 : 0)},
                     {"organization", has_owner ? Json(name_.substr(0, slash)) : Json()},
                     {"visibility", is_private ? "private" : "public"},
                     {"private", is_private}};
  HttpResponse response = post("/api/repos/create", json_text(request));
  if (response.failure.empty() && response.status == 409) response.status = 200;
  // A token may be allowed to write to a repository, and not to create one.
  if (has_owner && response.status >= 401 && response.status <= 403) {
    const Url url{fmt::format("{}/api/models/{}", settings_.endpoint.text, name_), settings_.endpoint.origin};
    if (call_patiently(http_, {.method = "GET", .url = url}, name_).succeeded()) return;
  }
  const JsonFields answer(answer_of(response, "create the repository"), "the Hub's answer");
  if (has_owner) return;
  const Path url = answer.require<std::string>("url");
  name_ = url.parent_path().filename() / url.filename();
  if (!is_repo_name(name_)) answer.reject_value("url", "a repository's address");
}

void HubUploader::send(const File& file, const std::string& digest, const JsonFields& action) {
  // The storage's addresses are signed, and must not get the token.
  const auto put = [&](const Url& url, int64_t first, int64_t most) {
    const HttpResponse response = call_patiently(http_,
                                                 {.method = "PUT",
                                                  .url = url,
                                                  .file = &file,
                                                  .first_byte = first,
                                                  .bytes = std::min(most, file.size() - first),
                                                  .may_carry_token = false},
                                                 name_);
    answer_of(response, "upload " + file.path().filename().string());
    return response.header("etag");
  };
  const JsonFields header = action.child("header");
  if (!header.has("chunk_size")) {
    put(address_in(action, "href"), 0, file.size());
    return;
  }
  const Json& written = header.json()["chunk_size"];
  const int64_t size =
      parse_exactly<int64_t>(written.is_string() ? written.get<std::string>() : written.dump()).value_or(0);
  std::map<int64_t, std::string> keys;
  for (const auto& [key, value] : header.json().items()) {
    if (const auto number = parse_exactly<int64_t>(key)) keys[*number] = key;
  }
  if (size < 1 || std::ssize(keys) != (file.size() - 1) / size + 1)
    header.reject_value("chunk_size", "the size that gives its number of parts");
  Json parts = Json::array();
  log::Progress progress("Uploading " + file.path().filename().string(), file.size());
  for (const auto& [number, key] : keys) {
    const int64_t done = std::ssize(parts);
    progress.update(done * size);
    parts.push_back({{"partNumber", done + 1}, {"etag", put(address_in(header, key), done * size, size)}});
  }
  const HttpCall complete{.url = address_in(action, "href"),
                          .headers = headers_for(kLfsType),
                          .body = json_text(Json{{"oid", digest}, {"parts", parts}})};
  answer_of(call_patiently(http_, complete, name_), "join the parts of " + file.path().filename().string());
}

Json HubUploader::store(const FileToUpload& upload) {
  const File file(upload.path, O_RDONLY);
  const std::string digest = digest_of_file(upload.path);
  const Json object{{"oid", digest}, {"size", file.size()}};
  const Json request{{"operation", "upload"},
                     {"transfers", Json::array({"basic", "multipart"})},
                     {"hash_algo", "sha256"},
                     {"ref", {{"name", branch_}}},
                     {"objects", Json::array({object})}};
  const Json answer =
      answer_of(post(fmt::format("/{}.git/info/lfs/objects/batch", name_), json_text(request), kLfsType),
                "announce " + upload.name);
  const JsonFields found(answer.value(Json::json_pointer("/objects/0"), Json::object()),
                         "the Hub's answer on " + upload.name);
  if (found.has("error") || !found.has("oid"))
    fail("the Hub refuses {}: {:.300}. Check the repository's storage.", upload.name,
         json_text(found.json()));

  // Without actions, the Hub has the file already.
  const JsonFields actions = found.child("actions");
  if (actions.has("upload")) send(file, digest, actions.child("upload"));
  if (actions.has("verify")) {
    const HttpCall verify{.url = address_in(actions.child("verify"), "href"),
                          .headers = headers_for("application/json"),
                          .body = json_text(object)};
    answer_of(call_patiently(http_, verify, name_), "verify " + upload.name);
  }
  return {{"key", "lfsFile"},
          {"value", {{"path", upload.name}, {"algo", "sha256"}, {"oid", digest}, {"size", file.size()}}}};
}

void HubUploader::commit(std::span<const FileToUpload> files, const std::string& message) {
  const auto on_branch = [&](const char* verb) {
    return fmt::format("/api/models/{}/{}/{}", name_, verb, url_escape(branch_));
  };
  // A bad card would fail the commit only after the weights are sent.
  if (const auto card = std::ranges::find(files, "README.md", &FileToUpload::name); card != files.end())
    answer_of(post("/api/validate-yaml",
                   json_text(Json{{"content", read_file(card->path)}, {"repoType", "model"}})),
              "have README.md accepted");

  std::string lines =
      json_text(Json{{"key", "header"}, {"value", {{"summary", message}, {"description", ""}}}}) + "\n";
  for (const FileToUpload& file : files) {
    const Json request{{"files", Json::array({description_of(file)})}};
    const JsonFields advice(
        answer_of(post(on_branch("preupload"), json_text(request)), "announce " + file.name)
            .value(Json::json_pointer("/files/0"), Json::object()),
        "the Hub's answer on " + file.name);
    if (advice.get("shouldIgnore", false)) {
      log::warn(fmt::format("the .gitignore of {} leaves {} out.", name_, file.name));
    } else if (advice.require<std::string>("uploadMode") == "lfs" && file_size(file.path) > 0) {
      lines += json_text(store(file)) + "\n";
    } else {
      lines +=
          json_text(Json{
              {"key", "file"},
              {"value",
               {{"path", file.name}, {"content", base64(read_file(file.path))}, {"encoding", "base64"}}}}) +
          "\n";
    }
  }
  answer_of(post(on_branch("commit"), std::move(lines), "application/x-ndjson"), "commit the files");
}

}  // namespace ringtune
