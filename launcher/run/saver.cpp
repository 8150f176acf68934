#include "launcher/run/saver.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/checkpoint/output_folder.h"
#include "core/checkpoint/training_tensors.h"
#include "core/data/store/token_cache.h"
#include "core/options/checkpoint_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/support/activity.h"
#include "core/support/environment.h"
#include "core/tensor_files/result_writer.h"
#include "distributed/collectives/together.h"
#include "launcher/job/result_files.h"

namespace ringtune {
namespace {

class BestFolder final : public FolderWriter {
 public:
  explicit BestFolder(FolderWriter& checkpoint)
      : FolderWriter(checkpoint.folder() / kBestFolder), checkpoint_(checkpoint) {}
  void add(const std::string& name, const Fill& fill) override {
    checkpoint_.add(Path(kBestFolder) / name, fill);
  }

 private:
  FolderWriter& checkpoint_;
};

void copy_result(const Path& from, Output output, FolderWriter& writer) {
  if (!holds_weights(from)) fail("the best weights so far are gone from {}.", from.string());
  std::vector<Path> files(std::filesystem::directory_iterator(from), {});
  std::ranges::sort(files);
  for (const Path& file : files) {
    if (is_result_file(file.filename(), output)) writer.add_copy(file.filename(), file);
  }
}

bool is_best_step(const RunState& state) {
  return state.report.best_evaluation.is_object() && state.report.best_evaluation.at("step") == state.step;
}

Path new_private_folder(const Path& place) {
  std::filesystem::create_directories(place);
  std::string folder = std::filesystem::absolute(place / "ringtune-rescued-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) fail("cannot write in {}: {}", place.string(), system_error_text());
  return folder;
}

// With save_strategy best, save_total_limit must not remove the best step's checkpoint.
std::optional<int64_t> step_to_spare(const FrozenOptions& options, const RunState& state) {
  if (options.checkpoint().save_strategy != SaveStrategy::kBest || state.report.best_evaluation.is_null())
    return std::nullopt;
  return state.report.best_evaluation.at("step").get<int64_t>();
}

}  // namespace

Saver::Saver(Communicator& world, const Job& job, const JobWeights& weights, const WholeState& state,
             Device& device, Resumption& output_dir)
    : world_(world),
      job_(job),
      weights_(weights),
      parameters_(weights.parameters()),
      state_(state),
      device_(device),
      output_dir_(output_dir) {
  as_first_rank(world, [&] {
    TrainingRecord record = record_of(job);
    if (job.adapter) {
      record.base_fingerprint = weights.base_fingerprint();
      adapter_config_ = job.adapter->as_json(job.options.peft(), job.model->layers(),
                                             job.options.model().model_name_or_path, job.files.commit(),
                                             job.task_type->hub.peft_task_type);
    }
    if (job.saved_adapter) carried_ = job.saved_adapter->frozen_tables(job.model->layers());
    if (!job.adapter) carried_ = weights.source().towers(job.model->layers());
    save_companions(companions_, job, record);
  });
}

void Saver::compare_replicas(int64_t step) const {
  if (world_.size() == 1) return;
  const std::vector<std::string> digests = world_.all_gather(digest_of_replica(parameters_, device_));
  const auto count_of = [&](const std::string& digest) { return std::ranges::count(digests, digest); };
  const auto usual = std::ranges::max_element(digests, {}, count_of);
  const auto odd = std::ranges::find_if(digests, [&](const std::string& digest) { return digest != *usual; });
  if (odd == digests.end()) return;
  const std::vector<std::string> names =
      world_.all_gather(fmt::format("{} ({})", who_am_i(world_), device_.traits().name));
  throw SharedError(ExitStatus::kFailed,
                    fmt::format("{}, {} has other weights than {}, so they are not saved. A device, its "
                                "memory or a link is faulty: run `ringtune doctor` there, and resume from "
                                "the last checkpoint without it.",
                                step == 0 ? "at the start" : fmt::format("after step {}", step),
                                names[odd - digests.begin()], names[usual - digests.begin()]));
}

void Saver::as_writer(const std::function<void()>& work) const {
  if (!is_sharded()) {
    as_first_rank(world_, work);
    return;
  }
  const std::exception_ptr error = state_.serve(work);
  as_first_rank(world_, [&] {
    if (error) std::rethrow_exception(error);
  });
}

void Saver::write_weights(FolderWriter& writer) const {
  state_.gather_masters();
  if (!job_.adapter) {
    companions_.write_to(writer);
    save_as_plain_model(writer, job_, DType::kFloat32, carried_, [&](const Weight& weight) {
      return device_.download(weight.trained != nullptr ? weight.trained->master : weight.value);
    });
    return;
  }
  save_adapter(writer, job_.model->layers(), parameters_, carried_, device_);
  if (job_.saved_adapter && weights_.frozen_copy() != nullptr) weights_.frozen_copy()->save(writer, device_);
  companions_.write_to(writer);
  writer.add_text(kAdapterConfigFile, adapter_config_);
}

void Saver::publish(const std::function<void(FolderWriter&)>& fill) const {
  const activity::PhaseScope phase({"saving the result"});
  as_writer([&] {
    const FrozenOptions& options = job_.options;
    output_dir_.lease().check();
    ResultWriter writer(options.output().output_dir, 4 * parameters_.count());
    fill(writer);
    writer.publish([&](const std::string& name) { return is_result_file(name, output_of(options)); });
    if (options.peft().use_peft)
      SavedAdapter(options.output().output_dir).check(job_.model->layers(), parameters_);
  });
}

void Saver::save_result() const {
  publish([&](FolderWriter& writer) { write_weights(writer); });
}

void Saver::restore_best() const {
  publish([&](FolderWriter& writer) {
    copy_result(output_dir_.checkpoint() / kBestFolder, output_of(job_.options), writer);
  });
}

void Saver::write_checkpoint(FolderWriter& writer, const RunState& state, const RunReport& report) const {
  write_weights(writer);
  save_moments(writer, state_, device_);
  if (job_.has_reference()) weights_.reference_scores().save(writer);
  report.copy_metrics_to(writer);
  if (!job_.options.evaluation().load_best_model_at_end || !state.evaluation.best_score) return;
  BestFolder best(writer);
  if (is_best_step(state)) {
    write_weights(best);
  } else {
    copy_result(job_.options.output().output_dir, output_of(job_.options), best);
  }
}

std::string Saver::rescue(const RunState& state, const RunReport* report) const {
  const activity::PhaseScope phase({"saving a checkpoint in another place"});
  std::string text;
  if (const auto error = state_.serve([&] { text = save_elsewhere(state, *report); }))
    std::rethrow_exception(error);
  return text;
}

std::string Saver::save_elsewhere(RunState state, const RunReport& report) const {
  if (job_.options.evaluation().load_best_model_at_end && !is_best_step(state) &&
      !holds_weights(job_.options.output().output_dir)) {
    state.evaluation = {};
    state.report.best_evaluation = nullptr;
  }
  const std::array<Path (*)(), 2> places{[] { return token_cache_folder().parent_path(); },
                                         [] { return std::filesystem::temp_directory_path(); }};
  std::string causes;
  for (const auto& place : places) {
    Path folder;
    try {
      folder = new_private_folder(place());
      const Path saved = CheckpointStore(folder).write(
          state.step, state.as_text(),
          [&](FolderWriter& writer) { write_checkpoint(writer, state, report); });
      return fmt::format(
          "The work up to step {0} is saved in {1}, on {2}. To go on from there, pass "
          "--resume_from_checkpoint {1}",
          state.step, saved.string(), host_name());
    } catch (const std::runtime_error& error) {
      rmdir(folder.c_str());
      causes += fmt::format("\n  {}", error.what());
    }
  }
  return fmt::format("Step {} could not be saved in another place either:{}", state.step, causes);
}

Path Saver::save_checkpoint(const RunState& state, RunReport* report) const {
  const activity::PhaseScope phase({"saving a checkpoint"});
  const FrozenOptions& options = job_.options;
  Path folder;
  as_writer([&] {
    output_dir_.lease().check();
    CheckpointStore& store = output_dir_.store();
    folder = store.write(state.step, state.as_text(),
                         [&](FolderWriter& writer) { write_checkpoint(writer, state, *report); });
    // After a step that was not finite the weights may be ruined, and an older checkpoint the only good one.
    if (options.checkpoint().save_total_limit > 0 && state.non_finite_steps == 0)
      store.keep_only(options.checkpoint().save_total_limit.value_or(0), step_to_spare(options, state));
    report->record_checkpoint(folder);
  });
  return world_.broadcast(folder.string());
}

}  // namespace ringtune
