#pragma once

#include "core/tasks/sequence_task.h"

namespace ringtune {

// A task whose head gives one number for each text.
class OneNumberTask : public SequenceTask {
 public:
  explicit OneNumberTask(const TaskSetup& setup);

  void take_labels(std::span<const LabelUse> labels, std::vector<std::string>& notes) final;
  int64_t scores_per_target() const final { return 1; }
  nlohmann::ordered_json prediction(const Tensor& scores) const final;
  void add_to_config(nlohmann::json& config) const final;

 protected:
  HeadSource head_source() const final { return source_; }

 private:
  bool trains_;
  HeadSource source_ = HeadSource::kNew;
  std::string remark_ = "a new one for one number";
};

}  // namespace ringtune
