#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "core/batching/distributed_sampler.h"
#include "core/checkpoint/progress.h"
#include "core/optim/gradient_all_reduce.h"
#include "core/optim/optimizer.h"
#include "core/ranks/stragglers.h"
#include "core/train/forward_backward.h"
#include "core/train/non_finite.h"

namespace ringtune {

// One update: forward and backward on this rank's share of the batch, the all-reduce, and the optimiser. It
// knows no task, no model family, no MPI and no CUDA. Its methods are collective.
class TrainingStep {
 public:
  // Collective. Gives a batch's examples what their loss needs to know of the reference and of one another.
  using Preparation = std::function<void(GlobalBatch&)>;

  TrainingStep(Communicator& ranks, DistributedSampler sampler, const ForwardBackward& forward_backward,
               const GradientAllReduce& all_reduce, Optimizer& optimizer, uint64_t seed,
               int64_t non_finite_steps, Preparation prepare = nullptr)
      : ranks_(ranks),
        sampler_(std::move(sampler)),
        forward_backward_(forward_backward),
        all_reduce_(all_reduce),
        optimizer_(optimizer),
        seed_(seed),
        non_finite_steps_(non_finite_steps),
        prepare_(std::move(prepare)) {}

  // Steps count from 1. Throws SharedError when the numbers stay non-finite.
  StepReport run(int64_t step);

  // Throws SharedError for weights that no step has updated, or that have diverged by this one.
  void check_fit_to_save(int64_t step);

  // How long this rank's own share of the last step took.
  ComputeTime compute_time() const { return {*share_seconds_, share_multiplies_}; }
  // How many of the latest steps were not finite, one after another.
  int64_t non_finite_steps() const { return non_finite_steps_; }
  OptimizerProgress optimizer_progress() const { return optimizer_.progress(); }

 private:
  GlobalBatch prepared_batch(int64_t step);
  NamedFigures figures_of_all(const PreferenceFigures& own) const;
  MicroBatch own_share(const GlobalBatch& batch) const;
  ForwardBackward::Step begin(const GlobalBatch& batch);
  Update reduce_and_update(std::chrono::steady_clock::time_point start);
  NonFiniteRows find_non_finite_rows(const GlobalBatch& batch, const ForwardBackward::Step& step,
                                     bool is_loss_finite) const;

  Communicator& ranks_;
  DistributedSampler sampler_;
  ForwardBackward forward_backward_;
  const GradientAllReduce& all_reduce_;
  Optimizer& optimizer_;
  uint64_t seed_;
  int64_t non_finite_steps_;
  Preparation prepare_;  // empty unless the task learns from preferences
  GlobalBatch next_;
  // The device's callback sets this time. The pointer is shared, because after a failure the callback may
  // outlive this object.
  std::shared_ptr<std::atomic<double>> share_seconds_ = std::make_shared<std::atomic<double>>(0);
  double share_multiplies_ = 0;
};

}  // namespace ringtune
