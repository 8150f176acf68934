#pragma once

#include <nlohmann/json.hpp>

#include <span>
#include <string>
#include <vector>

#include "core/data/labels.h"
#include "core/layers/model.h"
#include "core/metrics/eval_sums.h"
#include "core/metrics/metric.h"
#include "core/tasks/example.h"
#include "core/tasks/packed_batch.h"
#include "core/tasks/task_data.h"
#include "core/tasks/task_type.h"

namespace ringtune {

class AdapterConfig;
class JsonFields;
class PreferenceLoss;
class SavedAdapter;
struct DataOptions;
struct ModelOptions;
struct PreferenceOptions;
struct TrainingRecord;

// What a task is made from. All of it outlives the task.
struct TaskSetup {
  const Model::Traits& model;
  const JsonFields& config;
  const SavedAdapter* adapter;   // null unless the job starts from one
  const TrainingRecord* record;  // null unless ringtune saved the adapter or the model
  const ModelOptions& model_options;
  const DataOptions& data_options;
  const PreferenceOptions& preference_options;
  bool trains;
};

// Where a micro-batch's loss goes.
struct LossAccumulator {
  Tensor sum;             // one float on the device
  Tensor gradient_scale;  // one float too; it holds the division by the step's denominator
  int64_t chunk_rows;     // the most targets whose scores may exist at once
  PreferenceFigures& figures;
};

// The tokens that a row puts into each stream, and the most targets that it can have.
struct RowSize {
  int64_t first = 0;
  int64_t second = 0;
  int64_t targets = 0;
  int64_t texts = 1;   // in the first stream
  int64_t shared = 0;  // tokens that both of those texts see
};

// Names, each with a number of rows.
using RowCounts = std::vector<std::pair<std::string, int64_t>>;

// What a model is taught: all that differs between causal language modelling, classification and the others.
class Task {
 public:
  virtual ~Task() = default;

  // Set-up, in this order. `notes` gets what the user should know.

  // Takes the labels of the job's main files, from which training chooses its head.
  virtual void take_labels(std::span<const LabelUse> /*labels*/, std::vector<std::string>& /*notes*/) {}
  // Maps the labels of one set of files to the head's outputs.
  virtual TaskData with_labels(Dataset rows, std::span<const LabelUse> /*labels*/) {
    return {std::move(rows)};
  }
  // Also has an adapter train and save the head, if it must. Either pointer may be null.
  virtual void add_head(Model& model, AdapterConfig* adapter, SavedAdapter* saved) const = 0;
  virtual void take_training_rows(const TaskData& /*rows*/, std::vector<std::string>& /*notes*/) {}

  // Training.

  // Whether the head is new, and should start with the sign that makes it rise with the expected numbers.
  virtual bool orients_head() const { return false; }
  virtual Example example_of(const Row& row) const = 0;
  // This must be cheap, since the memory planner asks it of every row.
  virtual RowSize size_of(const Row& row) const = 0;
  virtual int64_t scores_per_target() const = 0;
  virtual bool allows_dropout() const { return true; }
  // What an example adds to the number that a step's summed loss is divided by.
  virtual double loss_denominator(const Example& example) const {
    return static_cast<double>(example.targets.size());
  }
  // Each target's plain loss, without weights or smoothing, in float32. `scores` become their own gradient
  // times `gradient_scale`.
  virtual Tensor losses(Device& device, const Tensor& scores, const Targets& targets,
                        const Tensor& gradient_scale) const = 0;
  // Runs the head and the loss on the model's `hidden` states, and then the whole backward pass.
  virtual void backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                             const PackedBatch& batch, const LossAccumulator& loss) const = 0;

  // Evaluation and prediction.

  // Computes the head's outputs, [targets, scores_per_target], from the targets' hidden states. It is not for
  // training.
  virtual Tensor scores(const Model& model, const Compute& compute, const Tensor& states) const = 0;
  // What the metrics need to know of these targets, besides their loss.
  virtual std::vector<RowOutcome> outcomes(Device& /*device*/, const Tensor& /*scores*/,
                                           const Targets& /*targets*/) const {
    return {};
  }
  // These two leave out the loss and the scores of generated text, which evaluation adds itself.
  virtual std::vector<Metric> metric_names() const = 0;
  virtual void add_metrics(const EvalSums& sums, nlohmann::ordered_json& metrics) const = 0;
  // The fields of a row's line in predict's output, unless the task generates text. `scores` is float32 on
  // the host, and undefined for a row without tokens.
  virtual nlohmann::ordered_json prediction(const Tensor& /*scores*/) const { return {}; }
  // The row's label, for preview. Null when the row's tokens are their own targets.
  virtual nlohmann::ordered_json label_of(const Row& /*row*/) const { return {}; }

  // Preference tuning, whose loss is of whole rows and not of single targets.

  // Null for the other tasks.
  virtual const PreferenceLoss* preference_loss() const { return nullptr; }
  // Scores each example from its targets' hidden states, without gradients.
  virtual std::vector<RowScores> score_rows(const Model& /*model*/, const Compute& /*compute*/,
                                            const Tensor& /*states*/, const PackedBatch& /*batch*/,
                                            int64_t /*chunk_rows*/) const {
    return {};
  }

  // What is saved and reported.

  // The names of the head's outputs, if they have any.
  virtual std::span<const std::string> output_names() const { return {}; }
  virtual RowCounts rows_by_output(const TaskData& /*rows*/) const { return {}; }
  virtual void add_to_record(TrainingRecord& /*record*/) const {}
  virtual void add_to_config(nlohmann::json& /*config*/) const {}
};

// Constructs a task of this class, to serve as TaskType::create.
template <class Kind>
std::unique_ptr<Task> create_task(const TaskSetup& setup) {
  return std::make_unique<Kind>(setup);
}

}  // namespace ringtune
