#include "core/report/mlflow_run.h"

#include <cmath>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/checkpoint/output_folder.h"
#include "core/report/mlflow_client.h"
#include "core/support/digest.h"
#include "core/support/environment.h"
#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// The first three are MLflow's limits.
constexpr size_t kMetricsInABatch = 1000;
constexpr size_t kParametersInABatch = 100;
constexpr size_t kLongestParameter = 6000;
constexpr size_t kMostWaiting = 100'000;
constexpr std::chrono::seconds kBetweenTries(2);
constexpr std::chrono::seconds kLastWait(8);
constexpr const char* kFolderTag = "ringtune.output_dir_sha256";

int64_t milliseconds_now() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Json key_and_value(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value}};
}

}  // namespace

class MlflowRun::Sender {
 public:
  Sender(const OutputOptions& options, const OrderedJson& parameters, bool resumes)
      : folder_(canonical_folder(options.output_dir)),
        name_(options.run_name.empty() ? folder_.filename().string() : options.run_name),
        resumes_(resumes) {
    for (const auto& [name, value] : parameters.items()) {
      if (std::string text = unquoted_text(value); !value.is_null() && !text.empty() && text != "[]")
        parameters_.push_back(
            key_and_value(name, text.size() > kLongestParameter ? "(see summary.json)" : text));
    }
  }

  void add(Json metric) {
    const std::scoped_lock lock(mutex_);
    if (!is_over_ && waiting_.size() < kMostWaiting) waiting_.push_back(std::move(metric));
    changed_.notify_all();
  }

  void finish(const char* status) {
    std::unique_lock lock(mutex_);
    if (std::exchange(status_, status) != nullptr) return;
    changed_.notify_all();
    if (changed_.wait_for(lock, kLastWait, [&] { return is_over_; })) return;
    lock.unlock();
    log::warn(fmt::format("MLflow at {} has not taken all of the run. metrics.jsonl has every figure.",
                          client_.server()));
  }

  void run() {
    for (bool goes_on = true, has_warned = false; goes_on;) {
      try {
        if (run_id_.empty()) begin();
        send_parameters();
        goes_on = send_next();
      } catch (const std::exception& error) {
        const auto* failure = dynamic_cast<const MlflowClient::Failure*>(&error);
        goes_on = failure != nullptr && failure->may_pass;
        if (!std::exchange(has_warned, true) || !goes_on) {
          log::warn(fmt::format("MLflow at {}: {}. The training goes on{}.", client_.server(), error.what(),
                                goes_on ? ", and its metrics wait for the server" : " without it"));
        }
        if (goes_on) std::this_thread::sleep_for(kBetweenTries);
      }
    }
    const std::scoped_lock lock(mutex_);
    is_over_ = true;
    changed_.notify_all();
  }

 private:
  std::string experiment() {
    const std::optional<std::string> name = environment("MLFLOW_EXPERIMENT_NAME");
    if (!name) return environment("MLFLOW_EXPERIMENT_ID").value_or("0");
    try {
      return client_.call("experiments/get-by-name?experiment_name=" + url_escape(*name), nullptr)
          .at("experiment")
          .at("experiment_id");
    } catch (const MlflowClient::Failure& failure) {
      if (failure.status != 404) throw;
    }
    return client_.call("experiments/create", {{"name", *name}}).at("experiment_id");
  }

  // A run's parameters cannot change, so only a new one gets them.
  void begin() {
    std::string id = environment("MLFLOW_RUN_ID").value_or("");
    const std::string experiment_id = id.empty() ? experiment() : "";
    const std::string mark = digest_of_text(folder_.string());
    if (id.empty() && resumes_) {
      const Json search{{"experiment_ids", Json::array({experiment_id})},
                        {"max_results", 1},
                        {"filter", fmt::format("tags.`{}` = '{}'", kFolderTag, mark)}};
      id = client_.call("runs/search", search).value(Json::json_pointer("/runs/0/info/run_id"), "");
    }
    if (!id.empty()) {
      client_.call("runs/update", {{"run_id", id}, {"status", "RUNNING"}});
      if (resumes_) parameters_.clear();
      run_id_ = id;
      return;
    }
    Json tags = Json::array({key_and_value(kFolderTag, mark)});
    const Json given =
        Json::parse(environment("MLFLOW_TAGS").value_or("{}"), nullptr, /*allow_exceptions=*/false);
    if (!given.is_object()) reject("MLFLOW_TAGS is not a JSON object of tags and their values");
    for (const auto& [key, value] : given.items()) tags.push_back(key_and_value(key, unquoted_text(value)));
    const Json request{
        {"experiment_id", experiment_id}, {"run_name", name_}, {"start_time", started_}, {"tags", tags}};
    run_id_ = client_.call("runs/create", request).at("run").at("info").at("run_id");
  }

  void send_parameters() {
    while (!parameters_.empty()) {
      const auto end =
          parameters_.begin() + static_cast<int64_t>(std::min(parameters_.size(), kParametersInABatch));
      try {
        client_.call("runs/log-batch",
                     {{"run_id", run_id_}, {"params", std::vector(parameters_.begin(), end)}});
      } catch (const MlflowClient::Failure& failure) {
        // A run that the user has named may have other values already. Its metrics are still wanted.
        if (failure.status != 400) throw;
      }
      parameters_.erase(parameters_.begin(), end);
    }
  }

  // Waits for something to send. Returns false once that was the run's end.
  bool send_next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !waiting_.empty() || status_ != nullptr; });
    const auto count = static_cast<int64_t>(std::min(waiting_.size(), kMetricsInABatch));
    const Json request =
        count > 0
            ? Json{{"run_id", run_id_}, {"metrics", std::vector(waiting_.begin(), waiting_.begin() + count)}}
            : Json{{"run_id", run_id_}, {"status", status_}, {"end_time", milliseconds_now()}};
    lock.unlock();
    client_.call(count > 0 ? "runs/log-batch" : "runs/update", request);
    lock.lock();
    waiting_.erase(waiting_.begin(), waiting_.begin() + count);
    return count > 0;
  }

  // Only the thread uses these.
  MlflowClient client_;
  Path folder_;
  std::string name_;
  bool resumes_;
  int64_t started_ = milliseconds_now();
  std::vector<Json> parameters_;
  std::string run_id_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Json> waiting_;
  const char* status_ = nullptr;  // set when the run has ended
  bool is_over_ = false;
};

MlflowRun::MlflowRun(const OutputOptions& options, const OrderedJson& parameters, bool resumes)
    : sender_(std::make_shared<Sender>(options, parameters, resumes)) {
  std::thread([sender = sender_] { sender->run(); }).detach();
}

void MlflowRun::add_metrics(const OrderedJson& line) {
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number() || !std::isfinite(value.get<double>())) continue;
    sender_->add({{"key", name},
                  {"value", value.get<double>()},
                  {"timestamp", milliseconds_now()},
                  {"step", line.at("step").get<int64_t>()}});
  }
}

void MlflowRun::finish(const std::string& status) {
  const char* unfinished = status == "stopped" ? "KILLED" : "FAILED";
  sender_->finish(status == "completed" ? "FINISHED" : unfinished);
}

}  // namespace ringtune
