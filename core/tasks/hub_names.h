#pragma once

#include "core/tasks/task_type.h"

// The names that several tasks share.
namespace ringtune {

// peft does not read the adapter's generation settings, and the base model's may not stop where the adapter
// does.
constexpr HubNames generating_names(HubNames names) {
  names.imports = "from transformers import GenerationConfig\n";
  names.base_arguments = "    generation_config=GenerationConfig.from_pretrained(folder),\n";
  return names;
}

inline constexpr HubNames kCausalLmNames =
    generating_names({"CAUSAL_LM", "ForCausalLM", "CausalLM", "text-generation"});

inline constexpr HubNames kOneNumberNames{
    .peft_task_type = "SEQ_CLS",
    .architecture = "ForSequenceClassification",
    .auto_class = "SequenceClassification",
    .pipeline_tag = "text-classification",
    .base_arguments =
        "    num_labels=1,\n    problem_type=\"regression\",\n    ignore_mismatched_sizes=True,\n"};

}  // namespace ringtune
