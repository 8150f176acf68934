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

// deploy/slurm/train.sh ends with the same lines, and a test compares them.
constexpr std::string_view kLaunch = R"bash(say() { echo "ringtune: $*" >&2; }
# The ranks write the summary just before their first step, and when they end.
summary=$output_dir/summary.json
summary_time() { stat --format=%y -- "$summary" 2>/dev/null || echo none; }
before=$(summary_time)
has_begun() { [[ $(summary_time) != "$before" ]]; }

# A restart resumes what this job has written there, and never a run that it was told to overwrite.
unset RINGTUNE_RESTARTED
first_start=$output_dir/.slurm-job
if [[ ${SLURM_RESTART_COUNT:-0} != 0 ]] && read -r job found 2>/dev/null <"$first_start" &&
  [[ $job == "$SLURM_JOB_ID" && $found != "$before" ]]; then
  export RINGTUNE_RESTARTED=1
else
  mkdir -p -- "$output_dir" && echo "$SLURM_JOB_ID $before" >"$first_start" || exit 1
fi

# Slurm 23.02.3 and 23.02.4 do not work it out from --ntasks-per-node.
export SLURM_NTASKS=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
launcher=${RINGTUNE_SLURM_LAUNCHER:-$launcher}
if [[ $launcher == auto ]]; then
  if [[ $(srun --mpi=list 2>&1) == *pmix* ]]; then launcher=srun; else launcher=mpirun; fi
fi
# Under sbatch --export=NONE the ranks would not see what the set-up has loaded.
export SLURM_EXPORT_ENV=ALL
case $launcher in
  srun) launch=(srun --mpi=pmix --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"}) ;;
  mpirun)
    mpirun=${RINGTUNE_MPIRUN:-$mpirun}
    launch=("$mpirun" --bind-to none -np "$SLURM_NTASKS")
    # Slurm's SIGTERM reaches mpirun and its daemons too, and they would kill the ranks before they have saved.
    if [[ $("$mpirun" --version 2>&1) =~ \(Open(\ MPI|RTE)\)\ 4 ]] && env --block-signal=TERM true 2>/dev/null; then
      export OMPI_MCA_orte_launch_agent="env --block-signal=TERM ${OMPI_MCA_orte_launch_agent:-orted}"
      launch=(env --block-signal=TERM "${launch[@]}")
    fi
    ;;
  *) say "error: RINGTUNE_SLURM_LAUNCHER is \"$launcher\", but must be srun, mpirun or auto." && exit 2 ;;
esac

say "Job $SLURM_JOB_ID, start $((${SLURM_RESTART_COUNT:-0} + 1)): $launcher runs $SLURM_NTASKS ranks on $SLURM_JOB_NODELIST."
"${launch[@]}" "${train[@]}" &
ranks=$!
while kill -0 "$ranks" 2>/dev/null; do
  # Any sooner, the signal might be lost, or kill a process that cannot catch it yet.
  if [[ $must_stop ]] && has_begun; then
    must_stop=
    kill -USR1 "$ranks"
  fi
  sleep 0.5
done
wait "$ranks"
status=$?
((status == 0)) && exit 0

# The launcher may report a rank that it killed after the save, and not the one that ended first.
has_begun && grep -q '^  "status": "stopped"' -- "$summary" && status=75
read -r state preempted < <(SLURM_TIME_FORMAT=standard squeue --noheader --jobs="$SLURM_JOB_ID" --Format=State,PreemptTime)
if [[ ${state:-RUNNING} == RUNNING && ($status == 75 || $preempted == [0-9]*) ]]; then
  say "Requeueing job $SLURM_JOB_ID, which will resume by itself."
  # Without Incomplete, this would bring back a job that has just been cancelled.
  scontrol requeue Incomplete "$SLURM_JOB_ID" ||
    say "error: Slurm has not requeued the job. Submit it again with --resume_from_checkpoint auto."
fi
exit "$status"
)bash";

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
