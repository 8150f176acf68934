#include "launcher/commands/command.h"

#include <cerrno>
#include <cstdio>

#include "core/support/activity.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "distributed/placement/device_choice.h"
#include "distributed/watchdog/role.h"
#include "kernels/devices/gpu_survey.h"

namespace ringtune {

int64_t local_ranks_wanted(const DeviceOptions& options) {
  if (options.nproc) return *options.nproc;
  if (options.device == DeviceChoice::kCpu) return 1;
  const GpuSurvey survey = survey_gpus();
  return uses_gpu(options.device, survey) ? std::ssize(survey.gpus) : 1;
}

void print_result(std::string_view text) {
  log::end_status();
  const activity::ExpectedWait expected;  // the reader may be a pager
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  if (errno == EPIPE) throw Error(kReaderHasGone, "");
  fail("cannot write to standard output: {}", system_error_text());
}

}  // namespace ringtune
