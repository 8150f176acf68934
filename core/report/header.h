#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <string>
#include <vector>

#include "core/memory/plan.h"
#include "core/options/frozen_options.h"
#include "core/tasks/task_type.h"

namespace ringtune {

struct RankFacts {
  std::string host;
  std::string device;
  int threads = 0;
  std::string plan;
};

// What is known of a run before its first step.
struct RunFacts {
  FrozenOptions options;
  nlohmann::ordered_json recorded_options;  // for the summary; they repeat the run
  const TaskType* task = nullptr;
  std::string model_commit;
  bool is_base_quantised = false;  // in its files
  bool is_wrapped = false;         // the model is the text part of a larger one
  int64_t resized_vocabulary = 0;  // if it is not the base model's
  std::vector<RankFacts> ranks;
  int64_t train_rows = 0;
  std::map<int64_t, int64_t> rows_by_length;
  std::vector<std::pair<std::string, int64_t>> class_rows;  // in the training data
  int64_t total_steps = 0;                                  // 0 when nothing is trained
  int64_t trained_values = 0;
  Plan plan;  // rank 0's
  std::string plan_description;
  int64_t planned_bytes = 0;                            // the largest of any rank
  std::vector<std::pair<std::string, int64_t>> memory;  // rank 0's, by use
};

// "QLoRA (NF4), rank 16, alpha 32"
std::string method_of(const FrozenOptions& options, bool is_base_quantised);

// What is about to be run, how and where, as titles and texts.
std::vector<std::pair<std::string, std::string>> header_of(const RunFacts& facts);
void print_header(const RunFacts& facts);

}  // namespace ringtune
