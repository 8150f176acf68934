#include "distributed/slurm/sbatch.h"

#include <sstream>

#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "distributed/launch/capture.h"
#include "distributed/launch/launchers.h"

namespace ringtune {

void require_sbatch() {
  if (is_on_path("sbatch")) return;
  reject(
      "there is no sbatch on the PATH of {}. Submit from the cluster's login node, or pass --dry_run to see "
      "the script.",
      host_name());
}

std::string run_sbatch(const Path& script, const std::vector<std::string>& flags) {
  forget_slurm_step();
  std::vector<std::string> command{"sbatch"};
  command.insert(command.end(), flags.begin(), flags.end());
  command.insert(command.end(), {"--parsable", script});
  const Captured answer = capture(command);
  if (answer.status != 0) {
    fail("sbatch has not taken {}. Check partition, account, time and sbatch_args against what it says:\n{}",
         script.string(), answer.errors.empty() ? answer.output : answer.errors);
  }
  if (!answer.errors.empty()) log::note(answer.errors);

  // sbatch prints "ID" or "ID;CLUSTER". Some sites' wrappers add lines of their own.
  std::string id;
  std::istringstream lines(answer.output);
  for (std::string line; std::getline(lines, line);) {
    const std::string start = line.substr(0, line.find(';'));
    if (!start.empty() && start.find_first_not_of("0123456789") == std::string::npos) {
      id = start;
    } else {
      log::note(line);
    }
  }
  if (id.empty())
    fail("sbatch succeeded, but named no job. Look for it with squeue before you submit again.");
  return id;
}

}  // namespace ringtune
