#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ringtune {

struct Url {
  std::string text;    // may hold a password or a signature, so it stays out of messages
  std::string origin;  // scheme, host and port
};

// Returns nothing unless the text is an http or https address.
std::optional<Url> parse_url(const std::string& text);

// Whether `url` is the endpoint's, or the Hub's own, to which mirrors redirect. Only those see the token.
bool is_on_hub(const Url& url, const Url& endpoint);

// Percent-encodes all but unreserved characters and those in `keep`.
std::string url_escape(std::string_view text, std::string_view keep = {});

}  // namespace ringtune
