#include "core/checkpoint/free_space.h"
#include "core/checkpoint/output_folder.h"
#include "core/checkpoint/training_tensors.h"
#include "core/options/batch_options.h"
#include "core/options/model_options.h"
#include "core/options/optimizer_options.h"
#include "core/options/peft_options.h"
#include "core/support/activity.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"
#include "launcher/run/publishing.h"
#include "launcher/run/training_loop.h"

namespace ringtune {
namespace {

void report_finished(const OutputOptions& output) {
  log::note(fmt::format("The run in {} has finished, so there is nothing to do.", output.output_dir));
  if (output.json) print_result(read_file(Path(output.output_dir) / kSummaryFile));
}

// Rejects a run that cannot go on from `step`, or whose files would not fit in output_dir.
void check_start(const Resumption& resumption, const Job& job, const Parameters& parameters, int64_t step) {
  const BatchSampler batches = job.batches();
  resumption.check_may_start();
  resumption.check_room_for_checkpoints(batches.total_steps());
  if (step > batches.total_steps()) {
    reject(
        "{} is of step {}, and the run now has only {}. Raise max_steps or num_train_epochs, or resume from "
        "an earlier checkpoint.",
        resumption.checkpoint().string(), step, batches.total_steps());
  }
  resumption.clear_leftovers();
  check_room_to_train(job.options, 4 * parameters.count(),
                      Optimizer::state_bytes(parameters, job.options.optimizer()),
                      SavePolicy(job.options.checkpoint(), batches).count_in(batches.total_steps() - step));
}

// Collective. Call it while the model still has the weights that the run began with.
void prepare_reference(Communicator& world, const Job& job, JobWeights& weights,
                       const PreferenceScorer& scorer, const Resumption& resumption,
                       const SavedTensors* saved, Fingerprints& fingerprints) {
  const activity::PhaseScope phase({"preparing the reference"});
  const std::optional<RunState>& state = resumption.state();
  if (state) {
    as_first_rank(world, [&] {
      weights.reference_scores().load(
          resumption.checkpoint(), state->fingerprints.at("eval_data") == fingerprints.get().at("eval_data"));
    });
    weights.reference_scores().broadcast(world);
    SavedTensors::load_reference(saved, world, weights.parameters());
  }
  if (FrozenCopy* frozen = weights.frozen_copy()) {
    frozen->renew();
    return;
  }
  scorer.score_as_reference(job.batches(), state ? state->step + 1 : 1);
  scorer.score_as_reference();
}

void forget_evaluations(RunState& state, const EvaluationOptions& evaluation) {
  // To keep the best there must be a score, even if no step is left.
  state.evaluation = {.last_step = evaluation.load_best_model_at_end ? 0 : state.evaluation.last_step};
  state.report.best_evaluation = nullptr;
}

}  // namespace

void train(const Invocation& invocation) {
  Communicator& world = invocation.world;
  const FrozenOptions& asked = invocation.options;

  // The cheapest checks come first, and their faults are reported together.
  std::unique_ptr<Resumption> resumption;
  std::unique_ptr<Monitor> monitor;  // on rank 0
  std::unique_ptr<Worker> worker;
  std::unique_ptr<Job> job;
  check_all({[&] { resumption = std::make_unique<Resumption>(world, asked); },
             [&] { as_first_rank(world, [&] { monitor = std::make_unique<Monitor>(asked.output()); }); },
             [&] {
               worker = std::make_unique<Worker>(world, asked.device(), invocation.open_device);
               job = std::make_unique<Job>(
                   open_job(world, asked, training_request(worker->spec(), resumption.get())));
             }});
  const FrozenOptions& options = job->options;
  const BatchSampler batches = job->batches();
  JobWeights weights(world, *job);
  const Parameters& parameters = weights.parameters();

  Fingerprints fingerprints(*job, weights);
  std::unique_ptr<SavedTensors> saved;  // on rank 0
  as_first_rank(world, [&] {
    if (const EarlierRun* earlier = resumption->earlier()) earlier->require_same(options, fingerprints.get());
    if (resumption->state())
      saved = std::make_unique<SavedTensors>(resumption->checkpoint(), options.peft().use_peft,
                                             job->model->layers(), parameters);
  });
  if (resumption->has_finished(batches.total_steps(), parameters.count())) {
    as_first_rank(world, [&] { report_finished(options.output()); });
    return;
  }
  RunState state = resumption->state().value_or(RunState{});
  as_first_rank(world, [&] { check_start(*resumption, *job, parameters, state.step); });
  if (options.output().push_to_hub) as_first_rank(world, [&] { prepare_to_publish(options.output()); });

  LoadedModel model(world, *worker, *job, weights);
  if (state.step == 0 && job->task->orients_head()) model.orient_head(parameters);
  std::unique_ptr<GradientAllReduce> all_reduce;
  std::unique_ptr<Optimizer> optimizer;
  together(world, [&] {
    all_reduce = std::make_unique<GradientAllReduce>(worker->device(), worker->ranks(), parameters,
                                                     options.optimizer().all_reduce_dtype);
    optimizer = std::make_unique<Optimizer>(
        worker->compute(), worker->ranks(), parameters, options.optimizer(),
        LrScheduler(options.optimizer(), batches.total_steps()), model.facts().plan.offload_optimizer);
  });
  const WholeState whole_state(world, worker->ranks(), worker->device(), parameters, *optimizer);
  const PreferenceScorer* scorer = model.preference_scorer();
  if (job->has_reference())
    prepare_reference(world, *job, weights, *scorer, *resumption, saved.get(), fingerprints);
  if (state.step > 0) {
    const activity::PhaseScope phase({"loading the checkpoint"});
    log::note(fmt::format("Resuming after step {}, from {}", state.step, resumption->checkpoint().string()));
    SavedTensors::load(std::exchange(saved, nullptr).get(), world, whole_state);
    optimizer->restore(state.optimizer);
    if (!world.broadcast(world.rank() == 0 &&
                         resumption->earlier()->has_comparable_evaluations(options, fingerprints.get())))
      forget_evaluations(state, options.evaluation());
  }

  TrainingStep::Preparation prepare;
  if (scorer != nullptr) prepare = [scorer](GlobalBatch& batch) { scorer->prepare(batch); };
  TrainingStep step(
      worker->ranks(), {batches, job->data, *job->task, job->model->block_costs(), world.size()},
      {worker->compute(), *job->model, *job->task, parameters, model.training_plans(),
       options.optimizer().router_aux_loss_coef.value_or(0), options.model().neftune_noise_alpha.value_or(0)},
      *all_reduce, *optimizer, options.batch().seed, state.non_finite_steps, prepare);
  const RunSchedule schedule({options, batches, job->metrics(), state.evaluation},
                             {options.checkpoint(), batches}, batches.total_steps(), state.step);
  const Saver saver(world, *job, weights, whole_state, worker->device(), *resumption);
  // From here on only the loop answers signals, so that no second thread writes the summary.
  activity::set_has_work_to_save();
  RunOutput output(world, model.facts(), state, saver, *resumption, fingerprints, monitor.get());
  RankSync ranks(world, model.facts().ranks);
  TrainingLoop(schedule, step, model, output, ranks, worker->device()).run();
  if (options.output().push_to_hub) as_first_rank(world, [&] { try_to_publish(options.output()); });
}

}  // namespace ringtune
