#include "core/hub/retry.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>

#include "core/support/activity.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

constexpr int kBriefRetries = 2;
constexpr Seconds kBriefSpan{3};
constexpr int kFullRetries = 6;
constexpr Seconds kFirstWait{0.25};
// The Hub's rate limits renew every five minutes. A server that asks for more is as good as down.
constexpr Seconds kLongestWait{330};

std::optional<int64_t> seconds_asked_for(const HttpResponse& response) {
  const std::string after = response.header("retry-after");
  if (const std::optional<int64_t> seconds = leading_number(after)) return seconds;
  if (const time_t date = curl_getdate(after.c_str(), nullptr); date > 0) {
    return std::max<int64_t>(date - std::time(nullptr), 0);
  }
  // Every response tells when the limit renews, which matters only once it is reached.
  const std::string limit = response.header("ratelimit");
  const size_t renewal = limit.rfind("t=");
  if (response.status != 429 || renewal == std::string::npos) return std::nullopt;
  return leading_number(limit.substr(renewal + 2));
}

}  // namespace

bool may_pass(const HttpResponse& response) {
  if (!response.failure.empty()) return !response.failure_is_lasting;
  const int status = response.status;
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

bool Retry::wait_after(const HttpResponse& response, std::string_view subject) {
  if (!may_pass(response)) return false;
  const std::optional<int64_t> asked = seconds_asked_for(response);
  // Servers round down, so "0" means "not quite yet".
  const Seconds wait = asked ? Seconds(*asked) + Seconds(1) : kFirstWait * std::exp2(retries_);
  if (patience_ == Patience::kBrief) {
    if (retries_ == kBriefRetries || std::chrono::steady_clock::now() - started_ + wait > kBriefSpan)
      return false;
  } else {
    if (retries_ == kFullRetries || wait > kLongestWait) return false;
    log::warn(fmt::format("{}: {}. Trying again in {:g} s.", subject, response.outcome(), wait.count()));
  }
  ++retries_;
  const activity::ExpectedWait expected;
  std::this_thread::sleep_for(wait);
  return true;
}

HttpResponse call_patiently(HttpClient& http, const HttpCall& call, std::string_view subject,
                            Patience patience) {
  Retry retry(patience);
  for (;;) {
    if (HttpResponse response = http.call(call); !retry.wait_after(response, subject)) return response;
  }
}

}  // namespace ringtune
