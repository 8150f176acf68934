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

constexpr HubNames sequence_head_names(std::string_view base_arguments) {
  return {.peft_task_type = "SEQ_CLS",
          .architecture = "ForSequenceClassification",
          .auto_class = "SequenceClassification",
          .pipeline_tag = "text-classification",
          .base_arguments = base_arguments};
}

// `base_arguments` may use `labels`, the names of the classes.
constexpr HubNames classifier_names(std::string_view base_arguments) {
  HubNames names = sequence_head_names(base_arguments);
  names.imports = "import json\n";
  names.set_up = "labels = json.load(open(f\"{folder}/ringtune.json\", encoding=\"utf-8\"))[\"labels\"]\n";
  return names;
}

inline constexpr HubNames kOneNumberNames = sequence_head_names(
    "    num_labels=1,\n"
    "    problem_type=\"regression\",\n"
    "    ignore_mismatched_sizes=True,\n");

}  // namespace ringtune
