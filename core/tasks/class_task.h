#pragma once

#include "core/metrics/class_scores.h"
#include "core/support/json.h"
#include "core/tasks/classes.h"
#include "core/tasks/sequence_task.h"

namespace ringtune {

// A task whose head has an output for each of some named classes.
class ClassTask : public SequenceTask {
 public:
  // `purpose` completes "a head that".
  ClassTask(const TaskSetup& setup, std::string_view problem_type, std::string_view purpose);

  void take_labels(std::span<const LabelUse> labels, std::vector<std::string>& notes) override;
  int64_t scores_per_target() const final { return std::ssize(classes_.names); }
  std::span<const std::string> output_names() const final { return classes_.names; }
  void add_to_record(TrainingRecord& record) const override;
  void add_to_config(Json& config) const final { describe_head(config, classes_.names, problem_type_); }

 protected:
  HeadSource head_source() const final { return classes_.head; }
  const Classes& classes() const { return classes_; }

  // Applies the option class_weights. `balanced` gives the weight of a class that has so many rows.
  void choose_weights(const RowCounts& rows, const std::function<double(double)>& balanced,
                      std::vector<std::string>& notes);
  // One for each class, or none.
  const std::vector<float>& weights() const { return weights_; }

  // A count of 0 for each class.
  RowCounts no_rows() const;
  // "card 6, refund 1", the largest first.
  static std::string describe_counts(RowCounts rows);
  void add_class_metrics(std::span<const ClassCounts> counts, OrderedJson& metrics) const;

  // An object with an entry for each class. They are appended, since inserting would search all earlier
  // names.
  OrderedJson by_name(const auto& value_of) const {
    OrderedJson::object_t object;
    object.reserve(classes_.names.size());
    for (size_t index = 0; index < classes_.names.size(); ++index)
      object.emplace_back(classes_.names[index], value_of(index));
    return object;
  }

 private:
  const DataOptions& data_options_;
  const ModelOptions& options_;
  std::string_view problem_type_;
  bool trains_;
  std::optional<Classes> existing_;
  Classes classes_;
  std::vector<float> weights_;
};

}  // namespace ringtune
