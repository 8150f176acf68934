// A reward model: a head with one output, which should score the chosen text above the rejected one.

#include <stdexcept>

#include "core/options/preference_options.h"
#include "core/support/json.h"
#include "core/tasks/hub_names.h"
#include "core/tasks/one_number_task.h"
#include "core/tasks/pair_layout.h"
#include "core/tasks/preference_loss.h"

namespace ringtune {
namespace {

class BradleyTerry final : public PreferenceLoss {
 public:
  explicit BradleyTerry(double centring) : centring_(centring) {}

  Dual of(const PreferenceRow& row, const RowScores& scores, PreferenceFigures& figures) const override {
    const Variables model(scores);
    const Dual lead = model.first - model.second;
    figures.add(Mean::kAccuracy, lead.value > 0 ? 1 : 0);
    figures.add(Mean::kMargin, lead.value);
    for (const AnswerScores& answer : scores.answers) figures.add_score(answer.score);
    return logistic_loss(lead - row.value) + centring_ * square(model.first + model.second);
  }

 private:
  double centring_;
};

std::vector<RowScores> pairs_of(Device& device, const Tensor& outputs) {
  const Tensor host = device.download(outputs).to(at::kDouble).contiguous();
  std::vector<RowScores> rows(host.numel() / 2);
  for (int64_t text = 0; text < host.numel(); ++text)
    rows[text / 2].answers[text % 2].score = host.const_data_ptr<double>()[text];
  return rows;
}

class Reward final : public OneNumberTask {
 public:
  explicit Reward(const TaskSetup& setup)
      : OneNumberTask(setup),
        layout_(setup),
        loss_(setup.preference_options.center_rewards_coefficient.value_or(0)),
        padding_id_((setup.config.has("text_config") ? setup.config.child("text_config") : setup.config)
                        .find<int64_t>("pad_token_id")) {}

  // transformers reads the last token that is not the padding token, which in many models is also the EOS.
  Example example_of(const Row& row) const override {
    Example example = layout_.example_of(row);
    for (const Sequence& text : row.sequences) {
      int64_t last = std::ssize(text.ids) - 1;
      while (last > 0 && text.ids[last] == padding_id_) --last;
      example.targets.push_back({example.targets.empty() ? last : example.fork.place_of(last), 0});
    }
    return example;
  }

  RowSize size_of(const Row& row) const override { return layout_.size_of(row, std::ssize(row.sequences)); }
  bool allows_dropout() const override { return layout_.allows_dropout(); }
  double loss_denominator(const Example& /*example*/) const override { return 1; }

  Tensor losses(Device& /*device*/, const Tensor& /*scores*/, const Targets& /*targets*/,
                const Tensor& /*gradient_scale*/) const override {
    throw std::logic_error("one text of a pair has no loss of its own");
  }

  void backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                     const PackedBatch& batch, const LossAccumulator& loss) const override {
    const PackedSequences without_dropout;
    const Tensor outputs =
        model.sequence_head()({compute, without_dropout}, hidden.index_select(0, batch.targets.positions));
    std::vector<float> slopes;
    double sum = 0;
    for (size_t index = 0; const RowScores& pair : pairs_of(compute.device, detached(outputs))) {
      const Dual own = loss_.of(batch.examples[index++]->preference, pair, loss.figures);
      sum += own.value;
      slopes.insert(slopes.end(), {static_cast<float>(own.slopes[0]), static_cast<float>(own.slopes[1])});
    }
    loss.sum.add_(sum);
    run_backward(outputs, compute.device.upload<float>(slopes)
                              .mul(loss.gradient_scale)
                              .to(outputs.scalar_type())
                              .view_as(outputs));
  }

  std::vector<Metric> metric_names() const override { return {{"accuracy"}, {"margin"}}; }

  void add_metrics(const EvalSums& sums, OrderedJson& metrics) const override {
    for (const auto& [name, value] : sums.preferences.named()) metrics["eval_" + name] = value;
  }

  const PreferenceLoss* preference_loss() const override { return &loss_; }

  std::vector<RowScores> score_rows(const Model& model, const Compute& compute, const Tensor& states,
                                    const PackedBatch& /*batch*/, int64_t /*chunk_rows*/) const override {
    return pairs_of(compute.device, scores(model, compute, states));
  }

 private:
  PairLayout layout_;
  BradleyTerry loss_;
  std::optional<int64_t> padding_id_;
};

}  // namespace

extern const TaskType kReward{
    .name = "reward",
    .purpose = "scoring answers",
    .rows = {.format = RowFormat::kPairs, .answer_key = "score", .scores_whole_texts = true},
    .only_for = ModelKind::kDecoder,
    .own_options = "center_rewards_coefficient",
    .rates = {.trl = 1e-4},
    .hub = kOneNumberNames,
    .create = create_task<Reward>};

}  // namespace ringtune
