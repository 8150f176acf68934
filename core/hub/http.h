#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/hub/settings.h"
#include "core/hub/url.h"

namespace ringtune {

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::optional<Url> redirect;
  std::string body;         // of a call; a download's goes to its sink
  std::string explanation;  // the server's own words about an error, fit to print
  // Why the exchange broke off; empty when it ran to its end.
  std::string failure;
  bool failure_is_lasting = false;

  bool succeeded() const { return failure.empty() && status / 100 == 2; }
  bool is_refusal() const { return status == 401 || status == 403; }
  // A header's value. Empty when the header is absent.
  std::string header(const std::string& name) const;
  // The failure or the status, in words.
  std::string outcome() const;
};

// Takes a successful response's body, piece by piece. What it throws reaches the caller of `get`.
using BodySink = std::function<void(const HttpResponse& response, std::string_view piece)>;

// A request to an API, whose answer is small.
struct HttpCall {
  std::string method = "POST";
  Url url;
  std::vector<std::string> headers;  // each as "Name: value"
  std::string body;
  // With a file, the body is `bytes` of it from `first_byte` on.
  const File* file = nullptr;
  int64_t first_byte = 0;
  int64_t bytes = 0;
  bool may_carry_token = true;
  Seconds timeout{120};           // of silence
  bool is_in_background = false;  // it is then no sign to the watchdog that the job is making progress
};

// Sends single requests over reused connections. The token goes to the Hub and never to its storage.
class HttpClient {
 public:
  static constexpr int kMaxRedirects = 10;

  explicit HttpClient(HubSettings settings);

  // Follows no redirect: the caller needs the headers of each step.
  HttpResponse head(const Url& url);
  // Follows redirects. Asks for the bytes from `first_byte` on, which a server is free to ignore.
  HttpResponse get(Url url, int64_t first_byte, const BodySink& sink);
  // Follows only the redirects of a GET.
  HttpResponse call(HttpCall call);

 private:
  HttpResponse call_once(const HttpCall& call);
  HttpResponse send(const Url& url, int64_t first_byte, const BodySink* sink);

  HubSettings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// The non-negative whole number that `text` starts with.
std::optional<int64_t> leading_number(std::string_view text);

}  // namespace ringtune
