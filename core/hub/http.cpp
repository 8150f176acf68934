#include "core/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <exception>

#include "core/hub/names.h"
#include "core/support/activity.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Clock = std::chrono::steady_clock;

// What libcurl's callbacks share during one request.
struct Exchange {
  const BodySink* sink = nullptr;
  const HttpCall* call = nullptr;  // instead of a sink
  Seconds timeout;
  Clock::time_point last_heard = Clock::now();
  int64_t sent = 0;
  HttpResponse response;
  std::exception_ptr thrown;  // an exception must not unwind through C
};

size_t on_header(char* data, size_t /*one*/, size_t size, Exchange* exchange) {
  const std::string_view line(data, size);
  HttpResponse& response = exchange->response;
  if (line.starts_with("HTTP/")) {  // an interim or a proxy's response may have come first
    response.headers.clear();
    response.status = static_cast<int>(leading_number(line.substr(line.find(' ') + 1, 3)).value_or(0));
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    response.headers[ascii_lower(line.substr(0, colon))] = without_outer_space(line.substr(colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, Exchange* exchange) {
  if (exchange->call != nullptr) {
    constexpr size_t kLongestAnswer = 0x1000'0000;
    exchange->last_heard = Clock::now();
    return exchange->response.body.append(data, size).size() > kLongestAnswer ? 0 : size;
  }
  if (exchange->sink == nullptr || !exchange->response.succeeded()) return size;
  try {
    (*exchange->sink)(exchange->response, std::string_view(data, size));
  } catch (...) {
    exchange->thrown = std::current_exception();
    return 0;
  }
  exchange->last_heard = Clock::now();
  return size;
}

size_t on_upload(char* into, size_t /*one*/, size_t room, Exchange* exchange) {
  const HttpCall& call = *exchange->call;
  const int64_t count = std::min(static_cast<int64_t>(room), call.bytes - exchange->sent);
  try {
    call.file->read_at(call.first_byte + exchange->sent, std::as_writable_bytes(std::span(into, count)));
  } catch (...) {
    exchange->thrown = std::current_exception();
    return CURL_READFUNC_ABORT;
  }
  exchange->sent += count;
  exchange->last_heard = Clock::now();
  return count;
}

// Called at least once a second. libcurl's own low-speed limit averages, and so notices a stall late.
int on_tick(Exchange* exchange, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
            curl_off_t /*sent*/) {
  // A transfer has deadlines of its own.
  if (exchange->call == nullptr || !exchange->call->is_in_background) activity::note_progress();
  return Clock::now() - exchange->last_heard > exchange->timeout ? 1 : 0;
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail("libcurl cannot start. Reinstall it, or give the model as a local folder.");
  return curl;
}

void prepare(CURL* curl, const HubSettings& settings, const Url& url, Exchange& exchange) {
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.text.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, exchange.sink == nullptr && exchange.call == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ringtune");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  // A slow answer deserves the whole timeout; a firewall that drops packets does not.
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
  if (!settings.ca_bundle.empty()) {
    std::error_code ignored;
    const CURLoption option =
        std::filesystem::is_directory(settings.ca_bundle, ignored) ? CURLOPT_CAPATH : CURLOPT_CAINFO;
    curl_easy_setopt(curl, option, settings.ca_bundle.c_str());
  }
}

void describe_failure(CURLcode code, const HubSettings& settings, const Url& url, Exchange& exchange) {
  HttpResponse& response = exchange.response;
  if (code == CURLE_ABORTED_BY_CALLBACK && exchange.call != nullptr) {
    response.failure = fmt::format("{} sent nothing for {:g} s", url.origin, exchange.timeout.count());
  } else if (code == CURLE_ABORTED_BY_CALLBACK) {
    response.failure =
        fmt::format("{} sent nothing for {:g} s; {} sets that limit", url.origin, exchange.timeout.count(),
                    exchange.sink == nullptr ? "HF_HUB_ETAG_TIMEOUT" : "HF_HUB_DOWNLOAD_TIMEOUT");
  } else if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    response.failure = fmt::format(
        "the certificate of {} cannot be verified with {}; CURL_CA_BUNDLE names the authorities to trust",
        url.origin, settings.ca_bundle.empty() ? "the system's bundle" : settings.ca_bundle);
    response.failure_is_lasting = true;
  } else {
    response.failure = fmt::format("{}: {}", url.origin, curl_easy_strerror(code));
  }
}

void read_redirect(CURL* curl, const Url& url, HttpResponse& response) {
  char* target = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &target);
  if (target != nullptr) response.redirect = parse_url(target);
  if (!response.redirect) {
    response.failure = url.origin + " redirects to something that is not an http or https address";
    response.failure_is_lasting = true;
  }
}

std::string fit_to_print(std::string text, const std::string& token) {
  constexpr size_t kLongest = 400;
  if (!token.empty() && text.find(token) != std::string::npos) return "";
  text.resize(std::min(text.size(), kLongest));
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

HttpResponse perform(CURL* curl, const HubSettings& settings, const Url& url,
                     std::vector<std::string> headers, Exchange& exchange) {
  const bool may_carry_token = exchange.call == nullptr || exchange.call->may_carry_token;
  if (!settings.token.empty() && may_carry_token && is_on_hub(url, settings.endpoint))
    headers.push_back("Authorization: Bearer " + settings.token);
  // Compression would hide a file's size and break ranges.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> list(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  for (const std::string& header : headers) curl_slist_append(list.get(), header.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list.get());

  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);  // closing the connection would call on_tick later
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  HttpResponse& response = exchange.response;
  if (code != CURLE_OK) {
    describe_failure(code, settings, url, exchange);
  } else if (response.status / 100 == 3) {
    read_redirect(curl, url, response);
  }
  const bool is_told_in_body = !response.succeeded() && !response.headers.contains("x-error-message");
  response.explanation =
      fit_to_print(is_told_in_body ? response.body : response.header("x-error-message"), settings.token);
  return std::move(response);
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::outcome() const {
  if (!failure.empty()) return failure;
  if (redirect) return "too many redirects";
  if (explanation.empty()) return fmt::format("HTTP status {}", status);
  return fmt::format("HTTP status {}: \"{}\"", status, explanation);
}

HttpClient::HttpClient(HubSettings settings)
    : settings_(std::move(settings)), curl_(nullptr, curl_easy_cleanup) {}

HttpResponse HttpClient::head(const Url& url) { return send(url, 0, nullptr); }

HttpResponse HttpClient::get(Url url, int64_t first_byte, const BodySink& sink) {
  for (int hops = 0;; ++hops) {
    HttpResponse response = send(url, first_byte, &sink);
    if (!response.redirect || hops == kMaxRedirects) return response;
    url = *response.redirect;
  }
}

HttpResponse HttpClient::send(const Url& url, int64_t first_byte, const BodySink* sink) {
  if (!curl_) curl_.reset(new_handle());
  Exchange exchange{.sink = sink,
                    .timeout = sink == nullptr ? settings_.lookup_timeout : settings_.download_timeout};
  prepare(curl_.get(), settings_, url, exchange);
  std::vector<std::string> headers;
  if (first_byte > 0) headers.push_back(fmt::format("Range: bytes={}-", first_byte));
  return perform(curl_.get(), settings_, url, std::move(headers), exchange);
}

HttpResponse HttpClient::call(HttpCall call) {
  for (int hops = 0;; ++hops) {
    HttpResponse response = call_once(call);
    if (!response.redirect || call.method != "GET" || hops == kMaxRedirects) return response;
    // The headers may hold a password.
    if (response.redirect->origin != call.url.origin) call.headers.clear();
    call.url = *response.redirect;
  }
}

HttpResponse HttpClient::call_once(const HttpCall& call) {
  if (!curl_) curl_.reset(new_handle());
  CURL* curl = curl_.get();
  Exchange exchange{.call = &call, .timeout = call.timeout};
  prepare(curl, settings_, call.url, exchange);
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call.method.c_str());
  if (call.file != nullptr) {
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(curl, CURLOPT_READDATA, &exchange);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(call.bytes));
  } else if (call.method != "GET") {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(call.body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call.body.data());
  }
  std::vector<std::string> headers = call.headers;
  headers.emplace_back("Expect:");  // a server that ignores the question would cost a second each time
  return perform(curl, settings_, call.url, std::move(headers), exchange);
}

std::optional<int64_t> leading_number(std::string_view text) {
  int64_t number = 0;
  const std::errc error = std::from_chars(text.data(), text.data() + text.size(), number).ec;
  if (error != std::errc() || number < 0) return std::nullopt;
  return number;
}

}  // namespace ringtune
