#include "distributed/launch/launchers.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

std::optional<int> number_in(const Environment& variable, const char* name) {
  return parse_exactly<int>(variable(name).value_or(""));
}

// An interactive shell has only flags as arguments. A wrapper has a script or a command.
bool is_interactive(const std::vector<std::string>& words) {
  return !words.empty() && std::all_of(words.begin() + 1, words.end(),
                                       [](const std::string& word) { return word.starts_with('-'); });
}

// Whether srun has started this program several times, by itself or through a wrapper.
bool is_one_of_several_tasks(const Environment& variable, const CommandLines& command_line) {
  if (number_in(variable, "SLURM_STEP_NUM_TASKS").value_or(1) == 1) return false;
  // The shell that salloc opens is a step of its own, whatever task count it shows.
  if (number_in(variable, "SLURM_STEP_ID").value_or(-1) < 0) return false;
  // The steps that are started from such a shell inherit the terminal's port, so that alone proves nothing.
  const std::optional<int> task = number_in(variable, "SLURM_TASK_PID");
  return !(variable("SLURM_PTY_PORT") && task && is_interactive(command_line(*task)));
}

}  // namespace

std::vector<std::string> command_line_of(int process) {
  std::ifstream file(fmt::format("/proc/{}/cmdline", process));
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

std::optional<Launcher> detect_launcher(const Environment& variable, const CommandLines& command_line) {
  const auto count = [&](const char* name) { return number_in(variable, name); };
  // mpirun comes first: inside an allocation, Slurm's variables describe mpirun's daemons and not the ranks.
  if (const auto ranks = count("OMPI_COMM_WORLD_SIZE"))
    return Launcher{"mpirun", ranks, true, count("OMPI_COMM_WORLD_RANK").value_or(0)};

  // Where a site has an MpiDefault, Slurm gives PMI's or PMIx's variables to every step, a shell's too.
  const auto tasks = count("SLURM_STEP_NUM_TASKS");
  const bool srun_launches = is_one_of_several_tasks(variable, command_line);
  const auto pmi_ranks = count("PMI_SIZE");
  const bool is_slurms_pmi = pmi_ranks == tasks && variable("PMI_JOBID") && !variable("MPI_LOCALNRANKS");
  if (pmi_ranks && (srun_launches || !is_slurms_pmi))
    return Launcher{"the PMI launcher", pmi_ranks, true, count("PMI_RANK").value_or(0)};
  const bool is_slurms_pmix = variable("PMIX_NAMESPACE").value_or("").starts_with("slurm.pmix.");
  if (variable("PMIX_RANK") && (srun_launches || !is_slurms_pmix))
    return Launcher{tasks ? "srun" : "the PMIx launcher", tasks, true, count("PMIX_RANK").value_or(0)};
  if (srun_launches) return Launcher{"srun", tasks, false};
  if (variable("TORCHELASTIC_RUN_ID") && count("WORLD_SIZE") > 1)
    return Launcher{"torchrun", count("WORLD_SIZE"), false};
  return std::nullopt;
}

void forget_slurm_step() {
  if (std::getenv("SLURM_JOB_ID") == nullptr) return;
  constexpr std::string_view kPrefixes =
      "PMI_FD PMI_JOBID PMI_RANK PMI_SIZE PMIX_BFROP_ PMIX_DSTORE_ PMIX_GDS_MODULE PMIX_HOSTNAME "
      "PMIX_NAMESPACE PMIX_PTL_MODULE PMIX_RANK PMIX_SECURITY_MODE PMIX_SERVER_ PMIX_SYSTEM_TMPDIR "
      "SLURM_CPU_BIND SLURM_CPUS_PER_ SLURM_DISTRIBUTION SLURM_GPUS SLURM_JOBID SLURM_MEM_ SLURM_MPI_TYPE "
      "SLURM_NODELIST SLURM_NPROCS SLURM_NTASKS SLURM_PMIXP_ SLURM_PTY_ SLURM_STEP SLURM_TRES_";
  const Words prefixes = split_words(kPrefixes);
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::any_of(prefixes, [&](const std::string& prefix) { return text.starts_with(prefix); }))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

void check_launcher(const Launcher& launcher, int world_size) {
  if (launcher.ranks.value_or(world_size) == world_size) return;
  reject(
      "{} started {} processes, but MPI joined {}, so they would train separate copies. "
      "Use `srun --mpi=pmix`, or the mpirun of the MPI that ringtune was built with.",
      launcher.name, launcher.ranks.value_or(0), world_size);
}

}  // namespace ringtune
