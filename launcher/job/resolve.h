#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/hub/model_files.h"
#include "core/options/frozen_options.h"
#include "core/ranks/communicator.h"
#include "core/tasks/task_type.h"
#include "core/weights/adapter.h"
#include "core/weights/adapter_config.h"
#include "core/weights/training_record.h"
#include "launcher/job/device_spec.h"
#include "launcher/job/job_kind.h"

namespace ringtune {

class EarlierRun;

// What a command knows of its job, besides the options.
struct JobRequest {
  JobKind kind;
  std::optional<DeviceSpec> device;     // none for a command that computes on no rank's device
  const EarlierRun* earlier = nullptr;  // the run that this one goes on with
  std::string starting_adapter;  // where that run has kept its adapter, if it has saved over the original
  bool is_chat = false;          // for the chat command, which predicts
};

// The options in their final form, and what was read in order to get there.
struct ResolvedJob {
  FrozenOptions options;
  const TaskType* task_type;
  ModelFiles files;
  ModelFiles tokenizer_files;
  std::shared_ptr<const JsonFields> config;
  std::optional<AdapterConfig> adapter;
  std::unique_ptr<SavedAdapter> saved_adapter;
  std::optional<TrainingRecord> record;  // of the adapter, or else of the model
};

// Collective. This is the one place where options are filled in after parsing. What the user gave stays as it
// is, and the rest comes from these, in this order:
//   1. the earlier run that is resumed;
//   2. the adapter's adapter_config.json;
//   3. the ringtune.json of the adapter or the model;
//   4. the Hub's data sets, the model's config.json, and a borrowed chat template's tokenizer;
//   5. for the task, the saved head or the data's columns;
//   6. the devices and their number.
ResolvedJob resolve_options(Communicator& world, const FrozenOptions& asked, const JobRequest& request);

// Only step 2, which is enough to name the base model.
FrozenOptions resolve_base_model(const FrozenOptions& asked);

}  // namespace ringtune
