#include "distributed/slurm/slurm_script.h"

#include <algorithm>
#include <sstream>

#include "build_info.h"
#include "core/support/encoding.h"
#include "core/support/error.h"
#include "core/support/shell.h"
#include "distributed/collectives/world.h"
#include "distributed/launch/capture.h"
#include "distributed/launch/mpirun.h"

namespace ringtune {
namespace {

// The end of deploy/slurm/train.sh, which cmake/SlurmScript.cmake makes into a literal.
constexpr std::string_view kLaunch =
#include "slurm_launch.inc"
    ;

// sbatch splits these lines itself. It knows quotes, backslashes and comments, and expands nothing.
std::string for_sbatch(const std::string& flag) {
  if (is_plain_word(flag)) return flag;
  const size_t value = flag.find('=') + 1;
  std::string quoted = flag.substr(0, value) + '"';
  for (const char letter : flag.substr(value)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

}  // namespace

std::string BatchScript::text() const {
  std::string script = fmt::format("#!/bin/bash\n# Written by ringtune {} submit.\n", build::kVersion);
  for (const std::string& flag : sbatch_flags) script += fmt::format("#SBATCH {}\n", for_sbatch(flag));
  script += "\nmust_stop=\ntrap 'must_stop=yes' USR1 TERM\n\n";
  if (!setup.empty())
    script +=
        fmt::format("# The set-up. A command that fails ends the job.\nset -e\n{}\n\nset +eu\n\n", setup);

  // Other MPIs are rarely built with PMIx, and their mpirun knows Slurm.
  const bool has_pmix = mpi_version().starts_with("Open MPI");
  script += fmt::format("output_dir={}\nlauncher={}\nmpirun={}\ntrain=(\n  {} train", for_bash(output_dir),
                        has_pmix ? "auto" : "mpirun", for_bash(default_mpirun()),
                        for_bash(std::filesystem::read_symlink("/proc/self/exe").string()));
  for (const std::string& word : train_flags)
    script += (word.starts_with("--") ? "\n  " : " ") + for_bash(word);
  return fmt::format("{}\n)\n\n{}", script, kLaunch);
}

std::string read_setup(const Path& path) {
  std::string text;
  try {
    text = read_text_file(path);
  } catch (const Error& error) {
    reject("setup: {}", error.what());
  }
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.starts_with("#SBATCH")) {
      reject("setup: {}:{}: Slurm would ignore an #SBATCH line here. Pass its flag in sbatch_args.",
             path.string(), number);
    }
  }
  // An open quote or here-document would swallow the rest of the script. Of the latter bash only warns.
  const Captured check = capture({"bash", "-O", "extglob", "-n"}, text);
  if (check.status != 0 || check.errors.find("here-document") != std::string::npos)
    reject("setup: {} is not valid bash. Mend it: {}", path.string(), check.errors);
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace ringtune
