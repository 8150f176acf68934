#include <nlohmann/json.hpp>

#include "core/checkpoint/folder_lease.h"
#include "core/checkpoint/free_space.h"
#include "core/checkpoint/output_folder.h"
#include "core/options/options.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/tensor_files/result_writer.h"
#include "kernels/devices/cpu_device.h"
#include "launcher/commands/command.h"
#include "launcher/job/file_backed_model.h"
#include "launcher/job/gguf_files.h"
#include "launcher/job/job_result.h"
#include "launcher/job/result_files.h"
#include "launcher/job/worker.h"

namespace ringtune {
namespace {

FrozenOptions on_base(Options options, bool in_4_bits) {
  options.load_in_4bit = in_4_bits;
  options.given.emplace("load_in_4bit");
  return FrozenOptions(options);
}

FrozenOptions for_model_in(const std::string& folder, const TaskType& task) {
  Options options;
  options.model_name_or_path = folder;
  options.task = task.name;
  return FrozenOptions(options);
}

const char* base_name(bool in_4_bits) { return in_4_bits ? "4-bit" : "original"; }

// The original weights are usually the better, since the 4-bit ones would keep their error in a 16-bit file.
// An adapter may have learnt to count on that error, though, which only its loss can show.
bool chooses_4_bits(const Invocation& invocation, const Options& options,
                    const std::optional<TrainingRecord>& record, nlohmann::ordered_json& result) {
  if (options.given.contains("load_in_4bit")) return options.load_in_4bit;
  const bool has_rows = !options.eval_file.empty() || options.eval_split > 0;
  if (!has_rows || (record && !record->load_in_4bit)) return false;

  Options scoring = options;
  scoring.dtype = Precision::kAuto;  // here dtype names the merged files' type
  scoring.predict_with_generate = false;
  Worker worker(invocation.world, scoring, invocation.open_device);
  const ResolvedJob resolved =
      resolve_options(invocation.world, FrozenOptions(scoring), {JobKind::kEvaluate, worker.spec()});
  // A preference loss compares two answers, so it does not show which base is better.
  if (is_preference(resolved.task_type->rows.format)) return false;
  worker.take_dtype(resolved.options.device());
  const auto loss_on = [&](bool in_4_bits) {
    const double loss =
        FileBackedModel(invocation.world, on_base(scoring, in_4_bits), JobKind::kEvaluate, worker.compute())
            .loss();
    log::note(fmt::format("On the {} weights: eval_loss {:.4f}", base_name(in_4_bits), loss));
    result[in_4_bits ? "eval_loss_4bit" : "eval_loss_original"] = loss;
    return loss;
  };
  const double on_original = loss_on(false);
  return loss_on(true) < on_original;
}

DType merged_dtype(Precision asked, const Job& job) {
  if (asked == Precision::kFloat32) return DType::kFloat32;
  const bool is_half =
      asked == Precision::kAuto ? stored_dtype_of(job) == DType::kFloat16 : asked == Precision::kFloat16;
  return is_half ? DType::kFloat16 : DType::kBfloat16;
}

float largest_difference(const Tensor& first, const Tensor& second) {
  return first.sub(second).abs().max().item<float>();
}

Path write_for_llama_cpp(const FileBackedModel& model, int64_t elements, DType dtype) {
  const OutputOptions& options = model.job().options.output();
  const bool is_whole = options.format == MergeFormat::kGguf;
  const int64_t bytes = is_whole ? elements * size_of(dtype) : 0;
  check_room(model.job().options, bytes);
  ResultWriter writer(options.output_dir, bytes);
  (is_whole ? save_as_gguf : save_as_gguf_adapter)(writer, model, dtype);
  writer.publish([](const std::string& name) { return is_result_file(name, Output::kGguf); });
  return Path(options.output_dir) / (is_whole ? kGgufModelFile : kGgufAdapterFile);
}

}  // namespace

void merge(const Invocation& invocation) {
  Communicator& world = invocation.world;
  if (world.size() > 1)
    throw SharedError(ExitStatus::kBadInput, "merge runs in one process. Start it without mpirun.");
  const FrozenOptions asked = with_result_of_job(world, invocation.options, JobKind::kMerge);
  const Options& options = asked.all();
  const Output output = options.format == MergeFormat::kSafetensors ? Output::kModel : Output::kGguf;
  if (options.adapter.empty() && (options.format != MergeFormat::kGguf || options.model_name_or_path.empty()))
    reject("no adapter was given. Pass --adapter with the folder that train wrote.");
  if (!options.given.contains("output_dir"))
    reject("no place for the merged model was given. Pass --output_dir.");

  check_output_folder(asked, output);
  check_no_users_files(options.output_dir, output, /*logs=*/false);
  check_no_result(asked);
  const std::optional<TrainingRecord> record =
      options.adapter.empty() ? std::nullopt : TrainingRecord::read(options.adapter);
  nlohmann::ordered_json result;
  const bool folds = !options.adapter.empty() && options.format != MergeFormat::kGgufAdapter;
  const bool in_4_bits = folds && chooses_4_bits(invocation, options, record, result);
  result["base_weights"] = base_name(in_4_bits);

  CpuDevice device(1);
  const Compute compute{device, DType::kFloat32, AttentionKernel::kBlocks};
  const auto open = [&](const FrozenOptions& of) {
    return std::make_unique<FileBackedModel>(world, of, JobKind::kMerge, compute);
  };
  auto adapted = open(on_base(options, in_4_bits));
  const FrozenOptions settled = adapted->job().options;
  const TaskType& task = *adapted->job().task_type;
  // The adapter may have named the base model.
  check_output_folder(settled, output);
  const FolderLease lease(options.output_dir);
  check_no_result(asked);

  const DType dtype = merged_dtype(options.dtype, adapted->job());
  if (folds)
    log::note(fmt::format("Folding {} into the {} weights of {}, in {}", options.adapter,
                          base_name(in_4_bits), settled.model().model_name_or_path, name_of(dtype)));
  int64_t elements = 0;
  for (const Weight& weight : adapted->job().model->layers().weights) elements += weight.elements();
  if (output == Output::kGguf) {
    result["file"] = write_for_llama_cpp(*adapted, elements, dtype).string();
    print_result(json_text(result) + "\n");
    return;
  }
  const std::vector<CarriedTensor> towers = adapted->towers();
  int64_t bytes = elements * size_of(dtype);
  for (const CarriedTensor& tensor : towers) bytes += tensor.stored->bytes;
  check_room(settled, bytes);
  const Tensor expected = adapted->probe();
  ResultWriter writer(options.output_dir, bytes);
  TrainingRecord merged_record = record_of(adapted->job());
  merged_record.load_in_4bit = false;
  save_companions(writer, adapted->job(), merged_record);
  save_as_plain_model(writer, adapted->job(), dtype, towers,
                      [&](const Weight& weight) { return adapted->merged(weight); });
  writer.publish([](const std::string& name) { return is_result_file(name, Output::kModel); });
  adapted.reset();

  const Tensor found = open(for_model_in(options.output_dir, task))->probe();
  result["largest_logit_difference"] = largest_difference(found, expected);
  result["largest_logit"] = expected.abs().max().item<float>();
  if (options.given.contains("load_in_4bit") && record && record->load_in_4bit != in_4_bits) {
    result["largest_logit_difference_from_training"] =
        largest_difference(found, open(on_base(options, !in_4_bits))->probe());
  }
  log::note(fmt::format("The model is in {}", options.output_dir));
  print_result(result.dump() + "\n");
}

}  // namespace ringtune
