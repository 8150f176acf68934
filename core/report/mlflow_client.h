#pragma once

#include <stdexcept>
#include <string>

#include "core/hub/http.h"
#include "core/support/json.h"

namespace ringtune {

// MLflow's REST API, at the server and with the credentials that MLflow's own variables name.
class MlflowClient {
 public:
  struct Failure : std::runtime_error {
    explicit Failure(const HttpResponse& response);
    bool may_pass;
    int status;
  };

  // Rejects an environment that names no server.
  MlflowClient();

  const std::string& server() const { return url_.origin; }
  // `path` follows /api/2.0/mlflow/. A null body makes it a GET. Throws Failure.
  Json call(const std::string& path, const Json& body);

 private:
  Url url_;
  std::vector<std::string> headers_{"Content-Type: application/json"};
  HttpClient http_;
};

}  // namespace ringtune
