#pragma once

#include "core/infer/generator.h"
#include "core/memory/plan_keeper.h"
#include "core/metrics/eval_sums.h"
#include "core/ranks/communicator.h"
#include "core/tasks/task_data.h"

namespace ringtune {

// A rank holds this many rows at a time, so that memory does not grow with the data.
inline constexpr int64_t kRowsInHand = 256;

// Evaluates every size-th row, from the rank's number on. With a generator, its answers too. Nothing if a
// signal asks the job to stop meanwhile.
std::optional<EvalSums> evaluate_share(const Inference& inference, const Generator* generator,
                                       PlanKeeper& plans, const TaskData& data,
                                       const Communicator::Position& position);

// Collective: the sums of all ranks. Nothing if any rank has none.
std::optional<EvalSums> sum_over_ranks(Communicator& ranks, const std::optional<EvalSums>& own);

// The evaluation's metrics, under their names in metrics.jsonl.
nlohmann::ordered_json metrics_of(const Task& task, const EvalSums& sums);
// The metrics that are one number. With `generates`, ROUGE, BLEU and chrF are among them.
std::vector<Metric> metric_names(const Task& task, bool generates);

// The mean loss over the targets of all the rows, computed on this rank alone.
double mean_loss(const Inference& inference, const TaskData& data);

}  // namespace ringtune
