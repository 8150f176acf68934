#pragma once

#include "core/tasks/hub_names.h"
#include "core/tasks/preference_loss.h"
#include "core/tasks/task.h"

namespace ringtune {

// The task of a language model whose loss depends on the log-probabilities of whole answers.
std::unique_ptr<Task> answer_task(const TaskSetup& setup, std::unique_ptr<const PreferenceLoss> loss,
                                  RowFormat format);

// Describes such a task. `Loss` is constructed from the PreferenceOptions.
template <class Loss, RowFormat Format = RowFormat::kPairs>
constexpr TaskType answer_task_type(std::string_view name, std::string_view own_options) {
  // The first rate is TRL's default, and the second what its manual advises for an adapter.
  return {.name = name,
          .purpose = "text generation, tuned on preferences",
          .rows = {Format},
          .only_for = ModelKind::kDecoder,
          .own_options = own_options,
          .generates_text = true,
          .rates = {.trl = 1e-6, .adapter = 1e-5},
          .shuffles_once = Format == RowFormat::kJudgedAnswers,
          .hub = kCausalLmNames,
          .create = [](const TaskSetup& setup) {
            return answer_task(setup, std::make_unique<const Loss>(setup.preference_options), Format);
          }};
}

}  // namespace ringtune
