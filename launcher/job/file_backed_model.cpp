#include "launcher/job/file_backed_model.h"

#include <algorithm>
#include <array>

#include "core/infer/evaluation.h"
#include "core/layers/experts.h"
#include "core/support/error.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

constexpr std::array kProbeTexts{"The ferry leaves at nine, unless the fog has not lifted by then.",
                                 "Why was my card declined? I tried it twice this morning.",
                                 "def mean(values):\n    return sum(values) / len(values)"};

// Each pass reads all the weights again, so the passes are long.
constexpr Plan kScoringPlan{
    .micro_batch_tokens = 4096, .planned_tokens = 4096, .mlp_tile_tokens = 1024, .loss_chunk_rows = 256};

// Any weight but a linear layer's frozen matrix.
Tensor merged_table(const Weight& weight, const Layers& layers) {
  const auto head = std::ranges::find(layers.lm_heads, &weight, &LmHead::matrix);
  const Tensor change = head != layers.lm_heads.end() ? head->lora.change_of(module_of(weight)) : Tensor();
  if (change.defined()) return change.add_(weight.value);
  if (weight.trained_rows == nullptr) return weight.value;
  Tensor table = weight.value.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  for (int64_t index = 0; const int64_t row : weight.trained_row_ids)
    table.select(0, row).copy_(weight.trained_rows->master.select(0, index++));
  return table;
}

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
  if (weight.value.defined()) return merged_table(weight, job_.model->layers());
  for (const Linear& linear : job_.model->layers().linears) {
    const auto projection = std::ranges::find(linear.projections, &weight, &Projection::matrix);
    if (projection == linear.projections.end()) continue;
    Tensor matrix = compute_.empty(weight.shape);
    read_frozen_matrix(linear, weight, weights_.source(),
                       weights_.format_on(compute_, WeightStorage::kInFiles), matrix, compute_.device);
    if (linear.experts > 0 && !linear.lora.empty()) return matrix.add_(lora_change_of_experts(linear));
    const Tensor change = linear.lora.change_of(projection->module);
    return change.defined() ? matrix.add_(change) : matrix;
  }
  fail("{} was not loaded", weight.name);
}

}  // namespace ringtune
