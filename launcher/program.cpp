#include "launcher/program.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "build_info.h"
#include "core/support/environment.h"
#include "core/support/log.h"
#include "distributed/collectives/explain.h"
#include "distributed/collectives/nccl.h"
#include "distributed/collectives/together.h"
#include "distributed/collectives/world.h"
#include "distributed/launch/launchers.h"
#include "distributed/placement/placement.h"
#include "distributed/watchdog/supervisor.h"
#include "distributed/watchdog/watchdog.h"
#include "kernels/devices/cuda_device.h"
#include "kernels/devices/onednn.h"
#include "launcher/commands/command_table.h"
#include "launcher/read_options.h"

namespace ringtune {
namespace {

// What the command line asks for. Its faults wait until the ranks can report them as one.
struct Request {
  explicit Request(const std::vector<std::string>& arguments) {
    try {
      if (arguments.empty()) reject("no command was given.\n{}", usage());
      command = find_command(arguments.front());
      if (command == nullptr) reject("there is no command \"{}\".\n{}", arguments.front(), usage());
      options = read_options(std::span(arguments).subspan(1), command->defaults);
      if (command->run != submit) set_aside_slurm_options(options, command->run == plan);
    } catch (...) {
      fault = std::current_exception();
    }
  }

  bool trains() const { return command != nullptr && command->run == train; }

  const Command* command = nullptr;
  Options options;
  std::exception_ptr fault;
};

// Starts local ranks for a command that no launcher started. Returns nothing when this process is to do the
// work itself.
std::optional<int> run_on_local_ranks(const Request& request, const std::vector<std::string>& arguments) {
  if (request.fault || !request.command->uses_devices) return std::nullopt;
  if (request.command->run == predict && !request.options.prompt.empty()) return std::nullopt;
  const LocalJob job{local_ranks_wanted(request.options), request.trains() ? request.options.max_restarts : 0,
                     request.trains(), request.options.watchdog_timeout, arguments};
  if (job.ranks == 1 && job.max_restarts == 0) return std::nullopt;
  return supervise(job);
}

void check_start(const World& world, const Launcher& launcher, const Request& request) {
  check_launcher(launcher, world.size());
  if (request.fault || !request.command->uses_devices) return;
  if (const int local = world.position().local_size; request.options.nproc.value_or(local) != local) {
    reject("nproc is {}, but {} started {} on this node. Leave nproc out under a launcher.",
           request.options.nproc.value_or(0), launcher.name, local);
  }
  if (request.options.max_restarts > 0 && !environment(kSupervisorVariable)) {
    log::warn(fmt::format(
        "max_restarts has no effect under {}. Have the job started again with --resume_from_checkpoint auto.",
        launcher.name));
  }
}

void run_command(World& world, Watchdog& watchdog, const std::optional<Launcher>& launcher,
                 const Request& request, DeviceOpener open) {
  together(world, [&] {
    if (launcher) check_start(world, *launcher, request);
    if (request.fault) std::rethrow_exception(request.fault);
  });
  require_same(world, "their version of ringtune", build::kVersion);
  require_same(world, "their command", std::string(request.command->name));
  watchdog.connect(world);
  for (const std::string& note : request.options.notes) log::note(note);
  request.command->run({world, FrozenOptions(request.options), open});
  print_result("");
}

// This comes before any thread starts, since setenv can crash a thread that is reading the environment.
void configure_libraries(const std::optional<Launcher>& launcher) {
  bound_onednn_caches();
  if (!launcher || !launcher->has_mpi) return;
  configure_mpi();
  configure_nccl(launcher->rank, ranks_share_one_gpu());
}

ExitStatus run_as_rank(const std::optional<Launcher>& launcher, const Request& request, DeviceOpener open) {
  const Options& options = request.options;
  // A rank that died of SIGPIPE would be reported as lost.
  if (launcher) std::signal(SIGPIPE, SIG_IGN);
  configure_libraries(launcher);
  Watchdog watchdog({.deadlines = {options.watchdog_timeout, options.stall_timeout},
                     .port = static_cast<int>(options.watchdog_port.value_or(0)),
                     .saves_on_signal = request.trains(),
                     .expects_peers = launcher.has_value(),
                     .rank = launcher ? launcher->rank : 0});
  const std::unique_ptr<World> world = join_world(launcher && launcher->has_mpi);
  log::set_quiet(world->rank() != 0);
  ExitStatus status = ExitStatus::kDone;
  try {
    run_command(*world, watchdog, launcher, request, open);
  } catch (const SharedError& error) {
    if (world->rank() == 0) announce(error, Blame::kOfTheWork);
    status = error.status();
  } catch (...) {
    const Error error = explain(std::current_exception());
    status = error.status();
    Watchdog::end_job(error);
    announce(world->size() > 1 ? Error(status, fmt::format("{}: {}", who_am_i(*world), error.what())) : error,
             Blame::kOfTheWork);
    if (world->size() > 1) world->abort(status);
  }
  watchdog.stand_down();
  log::flush();
  world->barrier();  // the first rank to exit ends the others
  return status;
}

// After a fault on the GPU even freeing a tensor throws, and that cannot be caught.
[[noreturn]] void report_and_exit() {
  const std::exception_ptr failure = std::current_exception();
  const std::string cause = failure ? explain(failure).what() : "a library gave up without saying why";
  Watchdog::end_job({ExitStatus::kFailed, cause});
  const Error error(ExitStatus::kFailed, fmt::format("on {}: {}", host_name(), cause));
  announce(error, Blame::kOfTheWork);
  record_end(error);
  exit_now(ExitStatus::kFailed);
}

ExitStatus run_arguments(const std::vector<std::string>& arguments, DeviceOpener open) {
  try {
    if (const auto answer = plain_answer(arguments)) {
      print_result(*answer);
      return ExitStatus::kDone;
    }
    const Request request(arguments);
    const std::optional<Launcher> launcher = detect_launcher(environment);
    if (const auto status = launcher ? std::nullopt : run_on_local_ranks(request, arguments))
      return static_cast<ExitStatus>(*status);
    return run_as_rank(launcher, request, open);
  } catch (...) {
    const Error error = explain(std::current_exception());
    log::error(error.what());
    log::flush();
    return error.status();
  }
}

}  // namespace

int run_program(const std::vector<std::string>& arguments, DeviceOpener open) {
  std::set_terminate(report_and_exit);
  const ExitStatus status = run_arguments(arguments, open);
  // Taking LibTorch's operators apart at exit costs a tenth of a second. Only CUDA's profilers need an
  // orderly exit.
  if (has_opened_cuda_device()) return static_cast<int>(status);
  std::fflush(nullptr);
  exit_now(status);
}

}  // namespace ringtune
