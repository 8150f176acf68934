#include "core/report/mlflow_client.h"

#include "core/hub/names.h"
#include "core/hub/retry.h"
#include "core/support/digest.h"
#include "core/support/environment.h"

namespace ringtune {

MlflowClient::Failure::Failure(const HttpResponse& response)
    : std::runtime_error(response.outcome()),
      may_pass(ringtune::may_pass(response)),
      status(response.status) {}

MlflowClient::MlflowClient()
    : http_({.ca_bundle = environment("MLFLOW_TRACKING_SERVER_CERT_PATH").value_or(trusted_authorities())}) {
  std::string address = environment("MLFLOW_TRACKING_URI").value_or("");
  const bool is_databricks = address == "databricks";
  if (is_databricks) address = environment("DATABRICKS_HOST").value_or("");
  if (is_databricks && !address.empty() && !address.starts_with("http")) address.insert(0, "https://");
  while (address.ends_with('/')) address.pop_back();
  const std::optional<Url> url = parse_url(address);
  if (!url) {
    reject("{} names no http or https address. Start a server with `mlflow server`, and set that variable.",
           is_databricks ? "DATABRICKS_HOST" : "MLFLOW_TRACKING_URI");
  }
  url_ = *url;

  const auto add = [&](std::string_view start, const std::string& value) {
    headers_.push_back(fmt::format("{} {}", start, without_outer_space(value)));
  };
  const auto user = environment("MLFLOW_TRACKING_USERNAME");
  const auto password = environment("MLFLOW_TRACKING_PASSWORD");
  if (user && password && !is_databricks) {
    add("Authorization: Basic", base64(*user + ":" + *password));
  } else if (const auto token = environment(is_databricks ? "DATABRICKS_TOKEN" : "MLFLOW_TRACKING_TOKEN")) {
    add("Authorization: Bearer", *token);
  }
  if (const auto workspace = environment("MLFLOW_WORKSPACE")) add("X-MLFLOW-WORKSPACE:", *workspace);
}

Json MlflowClient::call(const std::string& path, const Json& body) {
  const HttpResponse response = http_.call({.method = body.is_null() ? "GET" : "POST",
                                            .url = {url_.text + "/api/2.0/mlflow/" + path, url_.origin},
                                            .headers = headers_,
                                            .body = json_text(body),
                                            .timeout = Seconds(20),
                                            .is_in_background = true});
  if (!response.succeeded()) throw Failure(response);
  return Json::parse(response.body);
}

}  // namespace ringtune
