#pragma once

#include <memory>
#include <optional>

#include "core/infer/generator.h"
#include "core/infer/preference_scorer.h"
#include "core/memory/plan_keeper.h"
#include "core/report/header.h"
#include "core/report/run_view.h"
#include "launcher/job/job_weights.h"
#include "launcher/job/worker.h"

namespace ringtune {

// A job's model on this rank's device, with the plans that it runs by.
class LoadedModel {
 public:
  // Collective. Connects the ranks' devices, plans their memory, prints the run's header and loads the
  // weights.
  LoadedModel(Communicator& world, Worker& worker, const Job& job, JobWeights& weights);

  const RunFacts& facts() const { return facts_; }

  // Training has plans of its own, so that running out of memory while evaluating does not slow it.
  PlanKeeper& training_plans() { return *training_plans_; }
  int64_t memory_recoveries() const { return training_plans_->recoveries() + inference_plans_->recoveries(); }

  // Null unless the task learns from preferences.
  const PreferenceScorer* preference_scorer() const { return scorer_.get(); }

  // Collective, before the first step. Negates a new head whose outputs clearly fall as the training rows'
  // numbers rise. Its negative is as likely a draw, and training need not turn that one round first.
  void orient_head(const Parameters& parameters);

  // Collective. The metrics of the evaluation rows, the same on every rank. Nothing if a signal cut it short.
  std::optional<nlohmann::ordered_json> evaluate();

  // A line of JSON for each of the job's rows from `first` up to `end`.
  std::string predict(int64_t first, int64_t end);
  // How many rows it should be given at a time.
  int64_t rows_to_predict() const;
  // As Generator::stream.
  std::string stream(const Prompt& prompt, const std::function<void(std::string_view)>& show);
  // The report's prompts, with their answers as `after`. None if the memory has no room for them.
  std::vector<Sample> samples() const;

 private:
  // Collective, since the ranks must agree on sharding.
  void plan(const Worker& worker, JobWeights& weights);
  void adopt(MemoryNeeds needs, const MemoryLimits& limits, Plan plan, JobWeights& weights);
  std::optional<EvalSums> sums_of(const TaskData& rows);
  std::optional<EvalSums> evaluation_sums();
  Inference inference() const { return {compute_, *job_.model, *job_.task, inference_plans_->plan()}; }

  Communicator& world_;
  const Compute& compute_;
  const Job& job_;
  RunFacts facts_;
  std::unique_ptr<PlanKeeper> training_plans_;
  std::unique_ptr<PlanKeeper> inference_plans_;
  std::optional<Tokenizer> sample_tokenizer_;  // loaded at the start, since its files may go
  std::unique_ptr<Generator> generator_;       // null when the job generates no text
  std::unique_ptr<PreferenceScorer> scorer_;
};

}  // namespace ringtune
