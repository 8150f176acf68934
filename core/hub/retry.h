#pragma once

#include <chrono>
#include <string_view>

#include "core/hub/http.h"

namespace ringtune {

// How long to keep retrying. kBrief is for when the cache can stand in for the Hub.
enum class Patience { kBrief, kFull };

// Whether the same request could succeed later.
bool may_pass(const HttpResponse& response);

// Decides whether a request is sent again, and waits until it may be.
class Retry {
 public:
  explicit Retry(Patience patience) : patience_(patience) {}

  // False when the response is final, or patience has run out. `subject` is named in the warning.
  bool wait_after(const HttpResponse& response, std::string_view subject);

 private:
  Patience patience_;
  int retries_ = 0;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

HttpResponse call_patiently(HttpClient& http, const HttpCall& call, std::string_view subject,
                            Patience patience = Patience::kFull);

}  // namespace ringtune
