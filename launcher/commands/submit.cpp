#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "core/checkpoint/free_space.h"
#include "core/hub/settings.h"
#include "core/memory/memory_use.h"
#include "core/options/hand_over.h"
#include "core/options/parse.h"
#include "core/options/trl_defaults.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/own_files.h"
#include "distributed/collectives/together.h"
#include "distributed/placement/device_choice.h"
#include "distributed/slurm/sbatch.h"
#include "distributed/slurm/slurm_request.h"
#include "distributed/slurm/slurm_script.h"
#include "launcher/commands/command.h"
#include "launcher/job/shortage.h"
#include "launcher/run/fingerprints.h"
#include "launcher/run/resumption.h"

namespace ringtune {
namespace {

constexpr const char* kScriptFile = "job.sbatch";

// What the ranks are given. It depends on no file of options, and on no working folder.
Options options_of_the_ranks(Options options, const SlurmRequest& request) {
  if (options.max_restarts > 0)
    log::warn("max_restarts has no effect under Slurm, which itself restarts a job whose node has failed.");
  reset_slurm_options(options);
  options.nproc.reset();
  options.max_restarts = 0;
  options.json = false;
  for (const char* name : {"nproc", "max_restarts", "json"}) options.given.erase(name);
  // A job that finds no GPU must not spend its time on the CPU.
  if (request.on_gpus) options.device = DeviceChoice::kCuda;
  return with_absolute_paths(options);
}

// Returns the bytes of tensors that a rank keeps in the host's memory.
int64_t check_memory(const Job& job, const JobWeights& weights, const AvailableDevice& device) {
  const MemoryNeeds needs = memory_needs(job, weights, device.spec);
  const MemoryUse use = memory_use(
      needs, require_plan(job, device.spec, needs, memory_limits(job.options, needs, device.free)));
  // A save copies the trained values and the optimiser's state, which a small card may also have to offload.
  const int64_t saved = 4 * needs.trained_values + needs.optimizer_bytes;
  return saved + (needs.on_gpu ? use.host() : use.total());
}

// The nodes will run this very program.
void check_code_for(const Card& card) {
  GpuSurvey survey = survey_gpus();
  survey.driver_cuda_version = survey.compiler_cuda_version;  // the nodes' driver cannot be seen
  if (survey.cpu_only_because.empty())
    check_architecture({std::string(card.name), "", card.capability}, survey);
}

struct Checked {
  std::string model;
  std::string commit;  // empty for a folder
  std::string data_mixture;
  bool has_finished;
  int64_t host_bytes = 0;  // of each rank
};

// What train checks before it loads the weights, but on no device. It leaves the model in the cache.
Checked check_job(Communicator& world, const FrozenOptions& of_ranks, const SlurmRequest& request,
                  const Options& asked) {
  const Card* card = card_of(asked.gpu);
  const AvailableDevice device = imagined_device(of_ranks, card, request.ranks);
  if (card != nullptr) check_code_for(*card);

  std::unique_ptr<Resumption> resumption;
  std::unique_ptr<Job> job;
  check_all({[&] {
               resumption = std::make_unique<Resumption>(world, of_ranks);
               // The ranks' flags no longer show that the job came from a recipe.
               if (resumption->earlier() == nullptr) together(world, [&] { require_method(asked); });
             },
             [&] {
               job = std::make_unique<Job>(
                   open_job(world, of_ranks, training_request(device.spec, resumption.get())));
             }});
  const JobWeights weights(world, *job);
  if (const EarlierRun* earlier = resumption->earlier())
    earlier->require_same(job->options, Fingerprints(*job, weights).get());

  const BatchSampler batches = job->batches();
  Checked checked{job->options.model().model_name_or_path, job->files.commit(),
                  job->options.data().data_mixture,
                  resumption->has_finished(batches.total_steps(), weights.parameters().count())};
  if (checked.has_finished) return checked;
  resumption->check_may_start();
  check_room(job->options, 4 * weights.parameters().count());
  log::note(fmt::format("Job: {} of {}, on {}", count_of(batches.total_steps(), "step"),
                        count_of(batches.batch_size(), batches.unit()), count_of(request.ranks, "rank")));
  checked.host_bytes = check_memory(*job, weights, imagined_device(job->options, card, request.ranks));
  if (card == nullptr && !asked.memory_limit)
    log::note("Memory is planned when the job starts. With memory_limit or gpu, it would be checked now.");
  return checked;
}

// With a commit and a cache that knows all of it, the nodes never ask the Hub.
void pin_inputs(Options& options, const Checked& checked) {
  options.data_mixture = checked.data_mixture;
  if (!options.data_mixture.empty()) options.cache_dir = read_hub_settings(options.cache_dir).cache;
  options.model_name_or_path = checked.model;  // which the adapter may have named
  if (checked.commit.empty()) return;
  options.model_revision = checked.commit;
  options.cache_dir = read_hub_settings(options.cache_dir).cache;
  log::note(fmt::format("Model: {} at commit {}, in {}", checked.model, checked.commit, options.cache_dir));
}

bool logs_here(const SlurmRequest& request) { return !request.has("output") && !request.has("chdir"); }

// Slurm fails a job whose log it cannot open, and has nowhere to say why.
void check_log_folder(const SlurmRequest& request) {
  if (!logs_here(request) || access(".", W_OK) == 0) return;
  reject(
      "Slurm cannot write the job's log in {}. Submit from another folder, or pass --sbatch_args "
      "output=FILE.",
      std::filesystem::current_path().string());
}

void queue(const BatchScript& script, const SlurmRequest& request, bool as_json) {
  const Path path = Path(script.output_dir) / kScriptFile;
  if (std::error_code failure; !std::filesystem::create_directories(script.output_dir, failure) && failure)
    reject("output_dir: cannot make {}: {}. Choose another place.", script.output_dir, failure.message());
  if (is_users_file(path))
    reject("output_dir: ringtune did not write {}, and needs that name for its script. Move it away.",
           path.string());
  write_file(path, script.text());
  const std::string id = run_sbatch(path, request.flags);
  log::note(fmt::format("Submitted {} as job {}.{}", path.string(), id,
                        logs_here(request) ? fmt::format(" Its log will be slurm-{}.out.", id) : ""));
  const nlohmann::ordered_json result{{"job_id", id}, {"script", path.string()}};
  print_result((as_json ? json_text(result) : id) + "\n");
}

}  // namespace

void submit(const Invocation& invocation) {
  Communicator& world = invocation.world;
  const Options& asked = invocation.options.all();
  together(world, [&] {
    if (world.size() > 1) reject("each rank would submit the job. Run submit without mpirun or srun.");
  });
  SlurmRequest request(invocation.options.slurm(), invocation.options.device());
  const std::string setup = asked.setup.empty() ? "" : read_setup(asked.setup);
  if (!asked.dry_run) {
    require_sbatch();
    check_log_folder(request);
  }

  // The check reads the very flags that the ranks will.
  Options options = parse_options(options_as_flags(options_of_the_ranks(asked, request)));
  const Checked checked = check_job(world, FrozenOptions(options), request, asked);
  if (checked.has_finished) {
    log::note(fmt::format("The run in {} has finished, so there is nothing to submit.", options.output_dir));
    if (asked.json) print_result(json_text(OrderedJson{{"job_id", nullptr}, {"script", nullptr}}) + "\n");
    return;
  }
  pin_inputs(options, checked);
  request.ask_for_memory(checked.host_bytes);

  const BatchScript script{request.flags, setup, options.output_dir,
                           options_as_flags(with_absolute_paths(options))};
  if (asked.dry_run) {
    print_result(script.text());
  } else {
    queue(script, request, asked.json);
  }
}

}  // namespace ringtune
