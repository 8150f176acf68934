#include "core/hub/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/hub/names.h"
#include "core/support/encoding.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

struct Variable {
  std::string name;
  std::string value;
};

// The first of the variables that is set; an empty one when none is.
Variable first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const std::optional<std::string> value = environment(name)) return {.name = name, .value = *value};
  }
  return {};
}

bool is_on(const Variable& variable) { return is_among(ascii_lower(variable.value), "1 on yes true"); }

// As Python's expanduser and then expandvars: no shell has seen a value from a Dockerfile or a job's
// settings.
std::string expand_path(const std::string& path) {
  const std::string text = expand_home(path);
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  std::string result;
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next++;
    const char* value = nullptr;
    if (*start == '$' && next != text.end()) {
      const bool is_braced = *next == '{';
      const auto end =
          is_braced ? std::find(next, text.end(), '}') : std::find_if_not(next, text.end(), is_word);
      if (!is_braced || end != text.end()) {
        value = std::getenv(std::string(is_braced ? next + 1 : next, end).c_str());
        next = is_braced ? end + 1 : end;
      }
    }
    result += value != nullptr ? value : std::string(start, next);
  }
  return result;
}

std::string hugging_face_home() {
  return environment("HF_HOME").value_or(environment("XDG_CACHE_HOME").value_or("~/.cache") + "/huggingface");
}

Path cache_folder(const std::string& cache_dir) {
  if (!cache_dir.empty()) return std::filesystem::absolute(expand_home(cache_dir));
  std::string folder = first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value;
  if (folder.empty()) folder = hugging_face_home() + "/hub";
  return std::filesystem::absolute(expand_path(folder));
}

Url endpoint() {
  std::string text = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (text.ends_with('/')) text.pop_back();
  const std::optional<Url> url = parse_url(text);
  if (!url)
    reject("HF_ENDPOINT is not an http or https address. Write it like https://huggingface.co, or unset it.");
  return *url;
}

Variable token() {
  if (is_on(first_set({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return {};
  Variable found = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (without_outer_space(found.value).empty()) {
    const std::string file =
        expand_path(environment("HF_TOKEN_PATH").value_or(hugging_face_home() + "/token"));
    // In a shared HF_HOME the file may be another user's, and public models need none.
    if (access(file.c_str(), R_OK) != 0) return {};
    found = {.name = file, .value = read_text_file(file)};
  }
  found.value = std::string(without_outer_space(found.value));
  if (std::ranges::any_of(found.value, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    reject("the token in {} has a space, a line break or a non-ASCII character in it. Copy it again.",
           found.name);
  }
  return found;
}

Seconds timeout(const char* name) {
  constexpr Seconds kDefault{10};
  // People write a huge number for "never", but a job must not hang for ever.
  constexpr Seconds kLongest{3600};
  const std::optional<std::string> text = environment(name);
  if (!text) return kDefault;
  char* end = nullptr;
  const double seconds = std::strtod(text->c_str(), &end);
  const bool valid = without_outer_space(end).empty() && seconds >= 0;
  if (!valid) reject("{} is \"{}\", but must be a number of seconds, such as 30.", name, *text);
  return seconds == 0 ? kDefault : std::min(Seconds(seconds), kLongest);
}

}  // namespace

std::string trusted_authorities() {
  return first_set({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}).value;
}

HubSettings read_hub_settings(const std::string& cache_dir, RepoKind kind) {
  const Variable secret = token();
  const Variable offline = first_set(
      {"HF_HUB_OFFLINE", kind == RepoKind::kModel ? "TRANSFORMERS_OFFLINE" : "HF_DATASETS_OFFLINE"});
  return {.endpoint = endpoint(),
          .cache = cache_folder(cache_dir),
          .token = secret.value,
          .token_source = secret.name,
          .offline_by = is_on(offline) ? offline.name : "",
          .ca_bundle = trusted_authorities(),
          .lookup_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace ringtune
