#include "core/tasks/one_number_task.h"

#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/support/json.h"

namespace ringtune {

OneNumberTask::OneNumberTask(const TaskSetup& setup) : SequenceTask(setup), trains_(setup.trains) {
  if (!setup.data_options.labels.empty())
    reject("labels lists classes, and {} has none. Leave the option out.", setup.model_options.task);
  const std::optional<SavedHead> head =
      find_saved_head(setup.config, setup.model, setup.adapter, setup.record);
  const bool fits = head && head->names.size() == 1 && head->problem_type == kRegressionProblem;
  const std::optional<bool> keep_head = setup.model_options.keep_head;
  if (!fits && !trains_) reject_missing_head(setup.model_options, "gives one number");
  if (!fits && keep_head.value_or(false))
    reject("keep_head: the model has no head that gives one number. Leave the option out.");
  if (fits && (!trains_ || keep_head.value_or(true))) {
    source_ = head->source;
    remark_ = fmt::format("{} is kept", head->owner());
  } else if (head) {
    remark_ += fmt::format(" replaces {}", head->owner());
  }
}

void OneNumberTask::take_labels(std::span<const LabelUse> /*labels*/, std::vector<std::string>& notes) {
  if (trains_) notes.push_back("Head: " + remark_);
}

OrderedJson OneNumberTask::prediction(const Tensor& scores) const {
  return {{"score", scores.defined() ? as_number(scores.item<float>()) : nullptr}};
}

void OneNumberTask::add_to_config(Json& config) const {
  describe_head(config, numbered("LABEL_", 1), kRegressionProblem);
}

}  // namespace ringtune
