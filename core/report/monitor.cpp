#include "core/report/monitor.h"

#include "core/checkpoint/output_folder.h"
#include "core/report/prometheus.h"
#include "core/report/report_page.h"
#include "core/support/log.h"

namespace ringtune {

Monitor::Monitor(const OutputOptions& options)
    : page_(Path(options.output_dir) / kReportFile), options_(options) {
  view_.outline.title = options.output_dir;
  if (!options.status_port) return;
  const StatusServer& server = server_.emplace(options.status_host, static_cast<int>(*options.status_port),
                                               [this](std::string_view path) { return document_at(path); });
  log::note(fmt::format("Status: {0} and {0}metrics", server.url()));
}

void Monitor::begin(RunOutline outline, const OrderedJson& options, const Path& metrics, int64_t step) {
  RunView view{.outline = std::move(outline)};
  view.read_metrics(metrics);
  if (const Path folder = options_.events_folder(); !folder.empty())
    events_.emplace(folder, step == 0 ? 0 : step + 1);
  try {
    if (options_.reports_to("mlflow")) mlflow_.emplace(options_, options, /*resumes=*/step > 0);
  } catch (const Error& error) {
    log::warn(fmt::format("report_to: {} The training goes on without MLflow.", error.what()));
  }
  const std::scoped_lock lock(mutex_);
  view_ = std::move(view);
}

void Monitor::add_metrics(const OrderedJson& line) {
  if (events_) events_->add_metrics(line);
  if (mlflow_) mlflow_->add_metrics(line);
  const std::scoped_lock lock(mutex_);
  view_.add_metrics(line);
}

void Monitor::set_samples(std::vector<Sample> samples) {
  const std::scoped_lock lock(mutex_);
  view_.samples = std::move(samples);
}

void Monitor::show(OrderedJson summary) {
  constexpr std::chrono::seconds kBetweenPages(5);
  const auto status = summary.at("status").get<std::string>();
  {
    const std::scoped_lock lock(mutex_);
    view_.summary = std::move(summary);
    if (status == "running" && Clock::now() < next_page_) return;
    next_page_ = Clock::now() + kBetweenPages;
  }
  write_page();
  if (mlflow_ && status != "running") mlflow_->finish(status);
}

void Monitor::flush() {
  if (events_) events_->flush();
}

RunView Monitor::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return view_;
}

std::optional<StatusServer::Document> Monitor::document_at(std::string_view path) const {
  if (path == "/metrics")
    return {{"text/plain; version=0.0.4; charset=utf-8", prometheus_metrics(snapshot())}};
  if (path == "/" || path == "/report.html") return {{"text/html; charset=utf-8", report_page(snapshot())}};
  return std::nullopt;
}

void Monitor::write_page() {
  try {
    write_file(page_, report_page(snapshot()));
  } catch (const Error& error) {
    if (!has_warned_.exchange(true))
      log::warn(fmt::format("{}. The run goes on without its report.", error.what()));
  }
}

}  // namespace ringtune
