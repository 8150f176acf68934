#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "core/data/row_schema.h"
#include "core/layers/model_kind.h"

namespace ringtune {

class Task;
struct TaskSetup;

// What the Hugging Face libraries call a task, and how they load its results.
struct HubNames {
  std::string_view peft_task_type;
  std::string_view architecture;  // follows the family's name in config.json
  std::string_view auto_class;    // follows "AutoModelFor"
  std::string_view pipeline_tag;
  // For the model card's Python that loads an adapter's base model from `folder`: whole lines, each ended.
  std::string_view imports;
  std::string_view set_up;
  std::string_view base_arguments;
};

// Learning rates that replace those of supervised tuning, where they are above 0.
struct DefaultRates {
  double trl = 0;  // with TRL's defaults, and for training all weights
  double adapter = 0;
};

// All that is known of a task before there is a model. Each task's file defines one.
struct TaskType {
  std::string_view name;     // as the option `task` spells it
  std::string_view purpose;  // completes "A model for ..."
  RowSchema rows;
  std::optional<ModelKind> only_for;
  std::string_view problem_type;  // config.json's, for a task with a sequence head
  std::string_view own_options;   // those that only some tasks take, with spaces between them
  bool generates_text = false;
  bool is_scored_by_generating = false;  // in `eval`, unless the user says otherwise
  DefaultRates rates;
  bool shuffles_once = false;  // so that each row keeps its neighbours in a batch
  HubNames hub;
  std::unique_ptr<Task> (*create)(const TaskSetup& setup);
};

}  // namespace ringtune
