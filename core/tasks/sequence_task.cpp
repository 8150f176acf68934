#include "core/tasks/sequence_task.h"

#include "core/options/model_options.h"
#include "core/support/error.h"
#include "core/weights/adapter.h"
#include "core/weights/adapter_config.h"

namespace ringtune {

void SequenceTask::add_head(Model& model, AdapterConfig* adapter, SavedAdapter* saved) const {
  model.add_sequence_head(scores_per_target());
  const bool is_new = head_source() == HeadSource::kNew;
  const auto is_saved = [&](const Weight& weight) {
    return saved != nullptr && saved->shape_of(weight.name);
  };
  for (const std::string& module : model_.head_modules()) {
    bool was_saved = false;
    for (Weight& weight : model.layers().weights) {
      if (!weight.name.starts_with(module + ".")) continue;
      weight.is_fresh = is_new || is_saved(weight);
      was_saved = was_saved || is_saved(weight);
    }
    if (adapter != nullptr && (is_new || saved == nullptr || was_saved)) adapter->also_save(module);
    if (saved != nullptr && is_new) saved->discard(module);
  }
  if (model_.pooler.empty()) return;
  // A new adapter keeps the pooler, since a base that lacks one would draw another each time it is loaded.
  if (adapter != nullptr && saved == nullptr) adapter->also_save(model_.pooler);
  for (Weight& weight : model.layers().weights) {
    if (weight.name.starts_with(model_.pooler + "."))
      weight.may_be_absent = is_saved(weight) || (is_new && saved == nullptr);
  }
}

Example SequenceTask::example_of(const Row& row) const {
  const auto ids = row.sequences.front().ids;
  int64_t pooled = model_.kind == ModelKind::kEncoder ? 0 : std::ssize(ids) - 1;
  for (int64_t position = 0; model_.pooled_token && position < std::ssize(ids); ++position) {
    if (ids[position] == model_.pooled_token) pooled = position;
  }
  Example example{.row = row.index, .targets = {{pooled, row.label}}, .second_text = row.prompt_tokens};
  example.sequences.emplace_back(ids.begin(), ids.end());
  if (model_.is_encoder_decoder())
    example.sequences.push_back(
        shifted_right(ids, model_.rotates_last_token ? ids.back() : model_.decoder_start));
  return example;
}

RowSize SequenceTask::size_of(const Row& row) const {
  const int64_t tokens = std::ssize(row.sequences.front().ids);
  return {tokens, model_.is_encoder_decoder() ? tokens : 0, 1};
}

void SequenceTask::backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                                 const PackedBatch& batch, const LossAccumulator& loss) const {
  const Tensor& pooled_tokens = batch.targets.positions;
  const PackedSequences pooled{.dropout_keys =
                                   batch.streams.back().dropout_keys.index_select(0, pooled_tokens)};
  const Tensor outputs = model.sequence_head()({compute, pooled}, hidden.index_select(0, pooled_tokens));
  const Tensor gradient = detached(outputs).clone();
  loss.sum.add_(training_losses(compute.device, gradient, batch.targets, loss.gradient_scale).sum());
  run_backward(outputs, gradient);
}

Tensor SequenceTask::scores(const Model& model, const Compute& compute, const Tensor& states) const {
  const PackedSequences without_dropout;
  return model.sequence_head()({compute, without_dropout}, states);
}

void SequenceTask::reject_missing_head(const ModelOptions& options, std::string_view wanted) {
  reject("{} has no head that {}{}. Train one with `ringtune train`, and pass its folder as --adapter.",
         options.model_name_or_path, wanted, options.adapter.empty() ? "" : ", and the adapter saved none");
}

void SequenceTask::describe_head(nlohmann::json& config, std::span<const std::string> names,
                                 std::string_view problem_type) {
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) config.erase(key);
  for (size_t index = 0; index < names.size(); ++index) {
    config["id2label"][std::to_string(index)] = names[index];
    config["label2id"][names[index]] = index;
  }
  config["problem_type"] = problem_type;
}

std::vector<RowOutcome> SequenceTask::outcomes_of(Device& device, const Tensor& expected,
                                                  const Tensor& predicted) {
  const Tensor wanted = device.download(expected).to(at::kDouble);
  const Tensor given = device.download(predicted).to(at::kDouble);
  std::vector<RowOutcome> outcomes(wanted.numel());
  for (size_t row = 0; row < outcomes.size(); ++row)
    outcomes[row] = {wanted.const_data_ptr<double>()[row], given.const_data_ptr<double>()[row]};
  return outcomes;
}

nlohmann::ordered_json SequenceTask::as_number(float value) {
  return nlohmann::ordered_json::parse(fmt::format("{:e}", value));
}

}  // namespace ringtune
