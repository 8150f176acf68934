#pragma once

#include "core/data/prepare.h"
#include "core/options/evaluation_options.h"
#include "core/options/frozen_options.h"
#include "core/support/error.h"
#include "launcher/job/job_kind.h"

namespace ringtune {

// Which files a job reads first. Their columns show the task.
inline DataRole main_role(const EvaluationOptions& options, JobKind kind) {
  if (kind == JobKind::kPredict) return DataRole::kPredict;
  return kind == JobKind::kEvaluate && options.eval_split == 0 ? DataRole::kEvaluate : DataRole::kTrain;
}

// Rejects a command without the files that it needs.
inline void require_data_files(const FrozenOptions& options, JobKind kind) {
  if (kind == JobKind::kMerge) return;
  const DataRole role = main_role(options.evaluation(), kind);
  const auto require = [&](DataRole of, const std::vector<std::string>& files, std::string_view option) {
    if (role == of && files.empty())
      reject("no data was given. Pass --{} with a JSON, CSV, TSV, Parquet or text file{}.", option,
             of == DataRole::kPredict ? ", or --prompt with a text" : "");
  };
  require(DataRole::kTrain, options.data().train_file, "train_file");
  require(DataRole::kEvaluate, options.data().eval_file, "eval_file");
  require(DataRole::kPredict, options.data().predict_file, "predict_file");
}

}  // namespace ringtune
