#include "launcher/job/file_backed_model.h"

#include <algorithm>
#include <array>

#include "core/infer/evaluation.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

constexpr std::array kProbeTexts{"The ferry leaves at nine, unless the fog has not lifted by then.",
                                 "Why was my card declined? I tried it twice this morning.",
                                 "def mean(values):\n    return sum(values) / len(values)"};

// Each pass reads all the weights again, so the passes are long.
constexpr Plan kScoringPlan{
    .micro_batch_tokens = 4096, .planned_tokens = 4096, .mlp_tile_tokens = 1024, .loss_chunk_rows = 256};

}  // namespace

FileBackedModel::FileBackedModel(Communicator& world, const FrozenOptions& asked, JobKind kind,
                                 const Compute& compute)
    : job_(open_job(world, asked, {kind})), weights_(world, job_), compute_(compute) {
  weights_.load(compute, WeightStorage::kInFiles);
}

Tensor FileBackedModel::probe() const {
  const Tokenizer tokenizer = job_.tokenizer.load();
  const Model::Traits& traits = job_.model->traits();
  std::vector<Example> examples;
  for (const char* text : kProbeTexts) {
    std::vector<TokenId> ids = tokenizer.encode(text, /*add_special_tokens=*/true);
    std::erase_if(ids, [&](TokenId id) { return id >= traits.vocabulary; });
    ids.resize(std::clamp<int64_t>(std::ssize(ids), 2, std::max<int64_t>(2, traits.max_positions)));
    const std::vector<uint8_t> trained(ids.size(), 1);
    examples.push_back(job_.task->example_of({.sequences = {{ids, trained}}}));
  }
  return Inference{compute_, *job_.model, *job_.task, Plan{}}.host_scores(
      pack(compute_.device, addresses_of(examples), std::nullopt));
}

double FileBackedModel::loss() const {
  return mean_loss({compute_, *job_.model, *job_.task, kScoringPlan}, job_.eval_data);
}

Tensor FileBackedModel::merged(const Weight& weight) const {
  if (weight.value.defined()) return weight.value;
  for (const Linear& linear : job_.model->layers().linears) {
    const auto projection = std::ranges::find(linear.projections, &weight, &Projection::matrix);
    if (projection == linear.projections.end()) continue;
    Tensor matrix = compute_.empty(weight.shape);
    read_frozen_matrix(linear, weight, weights_.source(),
                       weight_format(job_.options.peft(), compute_.dtype, compute_.device.traits().is_gpu,
                                     WeightStorage::kInFiles),
                       matrix, compute_.device);
    const Tensor change = linear.lora.change_of(projection->module);
    return change.defined() ? matrix.add_(change) : matrix;
  }
  fail("{} was not loaded", weight.name);
}

}  // namespace ringtune
