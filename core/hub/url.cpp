#include "core/hub/url.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <cctype>
#include <memory>

#include "core/support/words.h"

namespace ringtune {
namespace {

std::string part_of(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return "";
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text;
}

}  // namespace

// Uses libcurl's own parser, so that the origin we judge is the one that it connects to.
std::optional<Url> parse_url(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const std::string scheme = part_of(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;

  std::string origin = scheme + "://" + ascii_lower(part_of(url.get(), CURLUPART_HOST));
  const std::string port = part_of(url.get(), CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  if (!port.empty()) origin += ":" + port;
  return Url{.text = text, .origin = origin};
}

bool is_on_hub(const Url& url, const Url& endpoint) {
  const std::string encrypted = "https" + endpoint.origin.substr(endpoint.origin.find(':'));
  return url.origin == endpoint.origin || url.origin == encrypted || url.origin == "https://huggingface.co" ||
         url.origin == "https://hf.co";
}

std::string url_escape(std::string_view text, std::string_view keep) {
  const std::string marks = "-._~" + std::string(keep);
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte < 0x80 && std::isalnum(byte) != 0) || marks.find(c) != std::string::npos) {
      result += c;
    } else {
      result += fmt::format("%{:02X}", byte);
    }
  }
  return result;
}

}  // namespace ringtune
