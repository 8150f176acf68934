#include "launcher/job/job_weights.h"

#include "core/hub/weight_files.h"
#include "core/options/batch_options.h"
#include "core/options/model_options.h"
#include "core/options/peft_options.h"
#include "core/support/activity.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/weights/trained_weights.h"
#include "distributed/collectives/together.h"
#include "launcher/job/added_tokens.h"

namespace ringtune {
namespace {

// A base that the user has named gets only a warning, since it may be a conversion of the adapter's own.
void check_base(const Job& job, const std::string& fingerprint) {
  const FrozenOptions& options = job.options;
  if (!job.record || job.record->base_fingerprint.empty() || job.record->base_fingerprint == fingerprint)
    return;
  const std::string fault = fmt::format(
      "the adapter was trained on other weights than {} has. Unless these are a conversion of them, name its "
      "own base model; summary.json has the Hub commit.",
      options.model().model_name_or_path);
  if (!options.is_given("model_name_or_path") && !options.is_given("model_revision"))
    reject("{} To use these all the same, pass them as --model_name_or_path.", fault);
  log::warn(fault);
}

}  // namespace

JobWeights::JobWeights(Communicator& world, Job& job)
    : job_(job),
      reference_scores_(job.has_reference() ? job.data.size() : 0,
                        job.has_reference() ? job.eval_data.size() : 0) {
  const activity::PhaseScope phase({"fetching the weights"});
  const FrozenOptions& options = job.options;
  Layers& layers = job.model->layers();
  std::string adapter_print = "none";
  together(world, [&] {
    if (job.adapter) attach_adapter(layers, *job.adapter, options, parameters_);
    if (!job.saved_adapter) return;
    job.saved_adapter->check(layers, parameters_);
    adapter_print = job.saved_adapter->fingerprint().substr(0, 12);
  });
  require_same(world, "their adapter", adapter_print);

  node_leaders_first(world, [&] {
    source_ = std::make_unique<WeightSource>(
        job.files.name(),
        options.model().random_init ? std::vector<std::unique_ptr<TensorFile>>()
                                    : open_weight_files(job.files),
        WeightSource::Fresh{static_cast<uint64_t>(options.batch().seed), job.model->traits().weight_deviation,
                            stored_dtype_of(job)});
    source_->locate(layers);
    if (job.saved_adapter) job.saved_adapter->replace_tables(layers, *source_);
    if (job_.trains() && !job.adapter) train_all_weights(layers, parameters_);
    base_fingerprint_ = source_->fingerprint().substr(0, 12);
  });
  require_same(world, "their base weights", base_fingerprint_);
  together(world, [&] { check_base(job, base_fingerprint_); });
  if (job_.trains() && !job.resumes) make_eos_trainable(world);
  require_same(world, "their number of trained values", std::to_string(parameters_.count()));
}

// A base model that never saw its end-of-turn token cannot tell it from its other unused ones.
void JobWeights::make_eos_trainable(Communicator& world) {
  for (const LmHead& head : job_.model->layers().lm_heads) {
    const Weight& matrix = *head.matrix;
    if (!job_.adapter || matrix.trained != nullptr || job_.eos_id < 0 || job_.eos_id >= head.rows() ||
        !head.lora.empty() || std::ranges::count(matrix.trained_row_ids, job_.eos_id) > 0)
      continue;
    std::string cause;
    as_first_rank(world, [&] {
      const int64_t twins = source_->count_twins(matrix, job_.eos_id);
      if (twins < 2) return;
      cause = fmt::format(
          "rows end with {}, which this model cannot tell from {} other tokens, so LoRA alone will not teach "
          "it to stop",
          job_.tokenizer.load().token_of(job_.eos_id).value_or("an EOS"), twins);
      if (job_.saved_adapter)
        reject("the {}. Fold the adapter in with `ringtune merge`, and train a new one on the result.",
               cause);
    });
    cause = world.broadcast(cause);
    if (cause.empty()) continue;

    log::note(fmt::format("The {}. That token's own rows are therefore trained too.", cause));
    Layers& layers = job_.model->layers();
    train_tokens(*job_.adapter, layers, std::array{int64_t{job_.eos_id}});
    // The parameters are declared anew, since a table's trained rows are one tensor.
    parameters_ = {};
    for (Weight& weight : layers.weights) {
      weight.trained = weight.trained_rows = nullptr;
      weight.trained_row_ids.clear();
    }
    attach_adapter(layers, *job_.adapter, job_.options, parameters_);
  }
}

int64_t blocks_on_node(Communicator& world, const Plan& plan) {
  const int64_t own_node = world.position().node;
  int64_t most = -1;
  for (const auto& [node, blocks] :
       world.all_gather(std::array<int64_t, 2>{own_node, plan.stream_weights ? plan.streamed_blocks : -1})) {
    if (node == own_node) most = std::max(most, blocks);
  }
  return most;
}

void JobWeights::load_to_host(Communicator& world, const Compute& compute, const Plan& plan) {
  const Communicator::Position& position = world.position();
  const int64_t held = blocks_on_node(world, plan);
  if (world.is_true_on_all(held < 0)) return;

  Device& device = compute.device;
  const HostLayout layout(job_.model->layers(), *source_, format_on(compute, WeightStorage::kCompact));
  together(world, [&] {
    if (held >= 0 && position.local_rank == 0)
      host_memory_ = std::make_unique<SharedMemory>(layout.bytes(held));
  });
  const std::vector<std::string> addresses =
      world.all_gather(host_memory_ ? host_memory_->address() : std::string());
  together(world, [&] {
    if (held < 0) return;
    if (!host_memory_)
      host_memory_ = std::make_unique<SharedMemory>(layout.bytes(held), addresses[position.node]);
    pinning_ = device.pin(host_memory_->bytes());
    if (!pinning_) {
      log::warn_on_any_rank(
          fmt::format("{} cannot pin {} of streamed weights, so their copies will not overlap the "
                      "computation. Raise the limit on locked memory (ulimit -l).",
                      who_am_i(world), format_bytes(layout.bytes(held))));
    }
    streamed_ = std::make_unique<StreamedWeights>(layout, host_memory_->bytes(), held);
    streamed_->fill(*source_, device, position.local_rank, position.local_size);
  });
  together(world, [&] {
    if (plan.stream_weights) streamed_->start(device, plan.streamed_blocks);
  });
}

// The reference is the adapter that ringtune or TRL kept beside this one. Without one it is the base, which
// is what the parameters give before any adapter is loaded.
void JobWeights::freeze_reference_of_result(Device& device) {
  const Path folder = job_.options.model().adapter;
  for (const Path& file : {folder / kReferenceAdapterFile, folder / "ref" / kAdapterWeightsFile}) {
    if (std::error_code absent; !exists(file, absent)) continue;
    SavedAdapter(std::make_unique<SafetensorsFile>(file)).load(parameters_, device);
    break;
  }
  parameters_.refresh_values();
  frozen_copy_ = std::make_unique<FrozenCopy>(parameters_);
}

void JobWeights::load(const Compute& compute, WeightStorage storage, Shard shard) {
  parameters_.allocate(compute, job_.trains(), shard);
  load_base_weights(job_.model->layers(), *source_, format_on(compute, storage), compute.device,
                    streamed_.get());
  storage_ = storage;
  const bool freezes = job_.has_reference() && job_.adapter;
  if (freezes && !job_.trains()) freeze_reference_of_result(compute.device);
  if (job_.saved_adapter) {
    job_.saved_adapter->load(parameters_, compute.device);
  } else {
    initialise_lora(job_.options.batch().seed, parameters_, compute.device);
  }
  parameters_.refresh_values();
  if (freezes && job_.trains()) frozen_copy_ = std::make_unique<FrozenCopy>(parameters_);
  compute.device.synchronize();
}

void JobWeights::compact(const Compute& compute) {
  if (storage_ == WeightStorage::kCompact) return;
  storage_ = WeightStorage::kCompact;
  compact_base_weights(job_.model->layers(), *source_, format_on(compute, storage_), compute.device);
}

WeightFormat JobWeights::format_on(const Compute& compute, WeightStorage storage) const {
  return weight_format(job_.options.peft(), compute.dtype, compute.device.traits().is_gpu, storage);
}

WeightFormat weight_format(const PeftOptions& options, DType compute, bool on_gpu, WeightStorage storage) {
  return {compute, options.load_in_4bit, options.bnb_4bit_use_double_quant, storage, options.fp8, on_gpu};
}

DType stored_dtype_of(const Job& job) {
  const auto name = job.config->get("dtype", job.config->get<std::string>("torch_dtype", ""));
  if (name == name_of(DType::kBfloat16)) return DType::kBfloat16;
  return name == name_of(DType::kFloat16) ? DType::kFloat16 : DType::kFloat32;
}

}  // namespace ringtune
