#include <algorithm>

#include "core/checkpoint/output_folder.h"
#include "core/options/output_options.h"
#include "core/report/comparison_page.h"
#include "core/support/log.h"
#include "core/support/ordered_json.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"

namespace ringtune {
namespace {

RunView read_run(const Path& folder) {
  RunView run{.outline = {.title = folder.string()}};
  if (std::error_code absent; exists(folder / kSummaryFile, absent))
    run.summary = parse_in_order(read_file(folder / kSummaryFile));
  if (!run.has_begun())
    reject("runs: {} holds no run's {}. Name the output_dir of each run.", folder.string(), kSummaryFile);
  run.read_metrics(folder / kMetricsFile);
  return run;
}

}  // namespace

void compare(const Invocation& invocation) {
  const OutputOptions& options = invocation.options.output();
  as_first_rank(invocation.world, [&] {
    if (options.runs.empty() || options.runs.size() > kMostComparedRuns)
      reject("compare takes 1 to {} runs. Pass their folders with --runs.", kMostComparedRuns);
    const Path page = options.output_file.empty() ? "runs.html" : options.output_file;
    if (page.extension() != ".html")
      reject("output_file: {} is to be a page. Give it the ending .html.", page.string());
    if (std::error_code absent; exists(symlink_status(page, absent)))
      reject("output_file: {} exists. Remove it, or choose another name.", page.string());
    std::vector<RunView> runs(options.runs.size());
    std::ranges::transform(options.runs, runs.begin(), read_run);
    write_file(page, comparison_page(runs));
    log::note(fmt::format("The comparison is in {}", page.string()));
  });
}

}  // namespace ringtune
