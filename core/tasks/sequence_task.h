#pragma once

#include "core/tasks/saved_head.h"
#include "core/tasks/task.h"

namespace ringtune {

// A task with one target for each row. The sequence head reads the state of the row's first token in an
// encoder, and otherwise of its last.
class SequenceTask : public Task {
 public:
  explicit SequenceTask(const TaskSetup& setup) : model_(setup.model) {}

  void add_head(Model& model, AdapterConfig* adapter, SavedAdapter* saved) const final;
  Example example_of(const Row& row) const override;
  RowSize size_of(const Row& row) const override;
  void backpropagate(const Model& model, const Compute& compute, const Tensor& hidden,
                     const PackedBatch& batch, const LossAccumulator& loss) const override;
  Tensor scores(const Model& model, const Compute& compute, const Tensor& states) const final;

 protected:
  virtual HeadSource head_source() const = 0;
  // The losses that training minimises, which may be weighted or smoothed.
  virtual Tensor training_losses(Device& device, const Tensor& scores, const Targets& targets,
                                 const Tensor& gradient_scale) const {
    return losses(device, scores, targets, gradient_scale);
  }

  // For a job that does not train. `wanted` completes "no head that".
  [[noreturn]] static void reject_missing_head(const ModelOptions& options, std::string_view wanted);
  // Gives config.json these outputs in place of any that it names.
  static void describe_head(nlohmann::json& config, std::span<const std::string> names,
                            std::string_view problem_type);
  // Reads the rows' outcomes from two tensors on the device, each with an entry for each row.
  static std::vector<RowOutcome> outcomes_of(Device& device, const Tensor& expected, const Tensor& predicted);
  // Makes a JSON number that prints with the digits of a float, and not of a double.
  static nlohmann::ordered_json as_number(float value);

 private:
  Model::Traits model_;
};

}  // namespace ringtune
