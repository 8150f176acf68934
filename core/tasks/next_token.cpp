#include <cmath>

#include "core/options/model_options.h"
#include "core/support/error.h"
#include "core/tasks/cross_entropy_loss.h"
#include "core/tasks/hub_names.h"
#include "core/tasks/task.h"

namespace ringtune {
namespace {

// Each trained token is predicted from the state before it: in a text, or in a target that follows a source.
class NextToken final : public Task {
 public:
  explicit NextToken(const TaskSetup& setup)
      : model_(setup.model), smoothing_(setup.model_options.label_smoothing_factor) {
    if (smoothing_ > 0 && model_.logit_cap > 0)
      reject(
          "label_smoothing_factor is not implemented for a model that caps its logits. Leave the option "
          "out.");
  }

  void add_head(Model& model, AdapterConfig* /*adapter*/, SavedAdapter* /*saved*/) const override {
    model.add_lm_head();
  }

  Example example_of(const Row& row) const override {
    Example example{.row = row.index};
    example.sequences.emplace_back(row.sequences.front().ids.begin(), row.sequences.front().ids.end());
    const Sequence& text = row.sequences.back();
    if (model_.is_encoder_decoder())
      example.sequences.push_back(shifted_right(text.ids, model_.decoder_start));
    // A decoder's first token has no state before it.
    const int64_t first = model_.is_encoder_decoder() ? 0 : 1;
    for (int64_t position = first; position < std::ssize(text.ids); ++position) {
      if (text.trained[position] != 0) example.targets.push_back({position - first, text.ids[position]});
    }
    return example;
  }

  RowSize size_of(const Row& row) const override {
    const int64_t first = std::ssize(row.sequences.front().ids);
    if (!model_.is_encoder_decoder()) return {first, 0, first};
    // A row to predict has only its decoder's start token.
    const int64_t second = row.sequences.size() > 1 ? std::ssize(row.sequences.back().ids) : 1;
    return {first, second, second};
  }

  int64_t scores_per_target() const override { return model_.vocabulary; }

  Tensor losses(Device& device, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    return cross_entropy(device, scores, targets, gradient_scale, model_.logit_cap);
  }

  // Logits exist for a chunk of targets at a time, and none are kept.
  void backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                     const PackedBatch& batch, const LossAccumulator& loss) const override {
    const Tensor grad_hidden = compute.empty(hidden.sizes()).zero_();
    for (int64_t first = 0; first < batch.targets.count(); first += loss.chunk_rows) {
      const Targets targets = batch.targets.chunk(first, loss.chunk_rows);
      const Tensor states = detached(hidden).index_select(0, targets.positions);
      const Tensor logits = scores(model, compute, states);
      const Tensor own = smoothing_ > 0 ? smoothed_cross_entropy(compute.device, logits, targets,
                                                                 loss.gradient_scale, smoothing_)
                                        : losses(compute.device, logits, targets, loss.gradient_scale);
      loss.sum.add_(own.sum());
      const Tensor grad_states = compute.empty(states.sizes());
      model.lm_head().backward(compute, states, logits, grad_states);
      grad_hidden.index_copy_(0, targets.positions, grad_states);
    }
    run_backward(hidden, grad_hidden);
  }

  Tensor scores(const Model& model, const Compute& compute, const Tensor& states) const override {
    return model.lm_head().logits(compute, states);
  }

  std::vector<Metric> metric_names() const override { return {{"perplexity", /*greater_is_better=*/false}}; }

  void add_metrics(const EvalSums& sums, nlohmann::ordered_json& metrics) const override {
    metrics["eval_perplexity"] = std::exp(sums.totals.mean_loss());
  }

 private:
  Model::Traits model_;
  double smoothing_;
};

}  // namespace

extern const TaskType kCausalLm{.name = "causal_lm",
                                .purpose = "text generation",
                                .rows = {RowFormat::kText},
                                .only_for = ModelKind::kDecoder,
                                .own_options = "label_smoothing_factor neftune_noise_alpha packing",
                                .generates_text = true,
                                .hub = kCausalLmNames,
                                .create = create_task<NextToken>};

extern const TaskType kSeq2Seq{
    .name = "seq2seq",
    .purpose = "turning one text into another",
    .rows = {RowFormat::kSourceAndTarget},
    .only_for = ModelKind::kEncoderDecoder,
    .own_options = "label_smoothing_factor source_prefix source_lang target_lang",
    .generates_text = true,
    .is_scored_by_generating = true,
    .hub = generating_names({"SEQ_2_SEQ_LM", "ForConditionalGeneration", "Seq2SeqLM", "summarization"}),
    .create = create_task<NextToken>};

}  // namespace ringtune
