#include "core/tasks/answer_task.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/tasks/cross_entropy_loss.h"
#include "core/tasks/pair_layout.h"

namespace ringtune {
namespace {

constexpr int64_t kFloatsPerScore = sizeof(TokenScore) / sizeof(float);
constexpr int kInPrompt = -1;

// Calls visit(the index of its answer or kInPrompt, its weight in that answer's score) for each target of a
// row.
void for_each_target(const PreferenceRow& row, double tail_weight, const auto& visit) {
  for (int64_t target = 0; target < row.prompt_targets; ++target) visit(kInPrompt, 0.0);
  const int64_t shorter = std::ranges::min(row.answer_targets);
  for (const int answer : {0, 1}) {
    for (int64_t target = 0; target < row.answer_targets[answer]; ++target)
      visit(answer, target < shorter ? 1 : tail_weight);
  }
}

// A TokenScore for each target of a micro-batch, filled in chunk by chunk.
class TokenScores {
 public:
  TokenScores(Device& device, const PackedBatch& batch)
      : device_(device),
        batch_(batch),
        scores_(device.empty({batch.targets.count(), kFloatsPerScore}, at::kFloat)) {}

  void take(const Tensor& logits, int64_t first) const {
    device_.run(ScoreTokens{.dtype = dtype_of(logits),
                            .logits = logits.const_data_ptr(),
                            .labels = batch_.targets.labels.const_data_ptr<int64_t>() + first,
                            .scores = static_cast<TokenScore*>(scores_.data_ptr()) + first,
                            .rows = logits.size(0),
                            .classes = logits.size(1),
                            .stride = logits.stride(0)});
  }

  // The host waits for the device.
  std::vector<RowScores> by_row(double tail_weight) const {
    const Tensor host = device_.download(scores_);
    const auto* next = static_cast<const TokenScore*>(host.const_data_ptr());
    std::vector<RowScores> rows;
    for (const Example* example : batch_.examples) {
      RowScores& row = rows.emplace_back();
      for_each_target(example->preference, tail_weight, [&](int answer, double weight) {
        const TokenScore& token = *next++;
        if (answer == kInPrompt) {
          row.prompt_log_probability += token.log_probability;
          return;
        }
        AnswerScores& sums = row.answers[answer];
        sums.score += weight * token.log_probability;
        sums.log_probability += token.log_probability;
        sums.entropy += token.entropy;
        sums.logits += token.mean_logit;
        sums.best_tokens += token.is_best;
        sums.log_sums_of_squares += token.log_sum_of_squares;
      });
    }
    return rows;
  }

 private:
  Device& device_;
  const PackedBatch& batch_;
  Tensor scores_;
};

class AnswerTask final : public Task {
 public:
  AnswerTask(const TaskSetup& setup, std::unique_ptr<const PreferenceLoss> loss, RowFormat format)
      : model_(setup.model),
        layout_(setup),
        loss_(std::move(loss)),
        needs_(loss_->needs()),
        has_pairs_(format == RowFormat::kPairs) {}

  void add_head(Model& model, AdapterConfig* /*adapter*/, SavedAdapter* /*saved*/) const override {
    model.add_lm_head();
  }

  void take_training_rows(const TaskData& rows, std::vector<std::string>& notes) override {
    if (has_pairs_) return;
    int64_t good = 0;
    for (int64_t index = 0; index < rows.size(); ++index) good += rows.row(index).value > 0 ? 1 : 0;
    notes.push_back(
        fmt::format("Answers: {} good and {} bad. Their weights should make the good ones count 1 to 1.33 "
                    "times as much in all.",
                    good, rows.size() - good));
  }

  Example example_of(const Row& row) const override {
    Example example = layout_.example_of(row);
    for (size_t answer = 0; answer < row.sequences.size(); ++answer) {
      const auto& [ids, trained] = row.sequences[answer];
      for (int64_t position = 1; position < std::ssize(ids); ++position) {
        const bool is_prompt = needs_.prompt && answer == 0 && position < row.prompt_tokens;
        if (trained[position] == 0 && !is_prompt) continue;
        ++(is_prompt ? example.preference.prompt_targets : example.preference.answer_targets[answer]);
        example.targets.push_back(
            {answer == 0 ? position - 1 : example.fork.place_of(position - 1), ids[position]});
      }
    }
    return example;
  }

  RowSize size_of(const Row& row) const override {
    RowSize size = layout_.size_of(row, 0);
    size.targets = size.first;
    return size;
  }

  int64_t scores_per_target() const override { return model_.vocabulary; }
  bool allows_dropout() const override { return layout_.allows_dropout(); }
  double loss_denominator(const Example& /*example*/) const override { return 1; }

  Tensor losses(Device& device, const Tensor& scores, const Targets& targets,
                const Tensor& gradient_scale) const override {
    return cross_entropy(device, scores, targets, gradient_scale, model_.logit_cap);
  }

  // A target's gradient is that of its cross-entropy times a weight, which is known only when both answers
  // are scored. With a frozen head, the gradient is taken through the head at once and weighted afterwards. A
  // trained head needs the weights for its own gradient, and so computes the logits a second time.
  void backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                     const PackedBatch& batch, const LossAccumulator& loss) const override {
    const LmHead& head = model.lm_head();
    const TokenScores token_scores(compute.device, batch);
    Tensor grad_states = compute.empty({batch.targets.count(), hidden.size(1)});
    const auto through_head = [&](const Tensor& weights) {
      for (int64_t first = 0; first < batch.targets.count(); first += loss.chunk_rows) {
        const auto chunk_of = [&](const Tensor& all) { return all.slice(0, first, first + loss.chunk_rows); };
        const Targets targets = batch.targets.chunk(first, loss.chunk_rows);
        const Tensor states = detached(hidden).index_select(0, targets.positions);
        const Tensor logits = head.logits(compute, states);
        if (!weights.defined()) token_scores.take(logits, first);
        if (!weights.defined() && head.is_trained()) continue;
        losses(compute.device, logits, targets, loss.gradient_scale);
        if (weights.defined()) logits.mul_(chunk_of(weights));
        head.backward(compute, states, logits, chunk_of(grad_states));
      }
    };
    through_head({});
    const Tensor weights = weigh_targets(compute, batch, token_scores.by_row(needs_.tail_weight), loss);
    if (head.is_trained()) {
      through_head(weights);
    } else {
      grad_states.mul_(weights);
    }
    // The prompt's last token predicts the first of each answer.
    const Tensor grad_hidden =
        compute.empty(hidden.sizes()).zero_().index_add_(0, batch.targets.positions, grad_states);
    grad_states.reset();
    run_backward(hidden, grad_hidden);
  }

  Tensor scores(const Model& model, const Compute& compute, const Tensor& states) const override {
    return model.lm_head().logits(compute, states);
  }

  std::vector<Metric> metric_names() const override {
    std::vector<Metric> names{
        {"rewards/chosen"}, {"rewards/rejected", /*greater_is_better=*/false}, {"rewards/margins"}};
    if (has_pairs_) names.push_back({"rewards/accuracies"});
    return names;
  }

  // Single answers may all be good, or all bad.
  void add_metrics(const EvalSums& sums, nlohmann::ordered_json& metrics) const override {
    for (const Metric& metric : metric_names()) metrics[fmt::format("eval_{}", metric.name)] = NAN;
    for (const auto& [name, value] : sums.preferences.named()) metrics["eval_" + name] = value;
  }

  nlohmann::ordered_json label_of(const Row& row) const override {
    return has_pairs_ ? nlohmann::ordered_json() : nlohmann::ordered_json(row.value > 0);
  }

  const PreferenceLoss* preference_loss() const override { return loss_.get(); }

  std::vector<RowScores> score_rows(const Model& model, const Compute& compute, const Tensor& states,
                                    const PackedBatch& batch, int64_t chunk_rows) const override {
    const TokenScores token_scores(compute.device, batch);
    for (int64_t first = 0; first < states.size(0); first += chunk_rows)
      token_scores.take(scores(model, compute, states.slice(0, first, first + chunk_rows)), first);
    return token_scores.by_row(needs_.tail_weight);
  }

 private:
  // Takes the rows' losses. Returns their slopes by each target's cross-entropy, as [targets, 1].
  Tensor weigh_targets(const Compute& compute, const PackedBatch& batch, std::span<const RowScores> scores,
                       const LossAccumulator& loss) const {
    std::vector<float> weights;
    double sum = 0;
    for (size_t index = 0; index < scores.size(); ++index) {
      const PreferenceRow& row = batch.examples[index]->preference;
      const Dual own = loss_->of(row, scores[index], loss.figures);
      sum += own.value;
      for_each_target(row, needs_.tail_weight, [&](int answer, double weight) {
        const double by_score = answer == kInPrompt ? 0 : weight * own.slopes[answer];
        weights.push_back(static_cast<float>(-by_score - (answer < 1 ? own.slopes.back() : 0)));
      });
    }
    loss.sum.add_(sum);
    // On the CPU, weights of another dtype would make float32 copies of what they multiply.
    const Tensor uploaded = compute.device.upload<float>(weights).unsqueeze(1);
    return compute.device.traits().is_gpu ? uploaded : uploaded.to(scalar_type_of(compute.dtype));
  }

  Model::Traits model_;
  PairLayout layout_;
  std::unique_ptr<const PreferenceLoss> loss_;
  PreferenceLoss::Needs needs_;
  bool has_pairs_;
};

}  // namespace

std::unique_ptr<Task> answer_task(const TaskSetup& setup, std::unique_ptr<const PreferenceLoss> loss,
                                  RowFormat format) {
  return std::make_unique<AnswerTask>(setup, std::move(loss), format);
}

}  // namespace ringtune
