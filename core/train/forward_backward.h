#pragma once

#include "core/batching/micro_batches.h"
#include "core/memory/plan_keeper.h"
#include "core/tasks/task.h"

namespace ringtune {

// Runs one rank's examples through the model and back, in the micro-batches of its plan. Their gradients and
// their loss are added to the parameters' sums.
class ForwardBackward {
 public:
  struct Step {
    uint64_t dropout_key;
    Tensor gradient_scale;           // one float on the device
    double denominator_per_row = 1;  // what the summed loss is divided by, over the rows of all ranks
  };

  ForwardBackward(const Compute& compute, const Model& model, const Task& task, const Parameters& parameters,
                  PlanKeeper& plans, double router_aux_loss_coef = 0, double neftune_alpha = 0)
      : compute_(compute),
        model_(model),
        task_(task),
        parameters_(parameters),
        plans_(plans),
        router_aux_loss_coef_(router_aux_loss_coef),
        neftune_alpha_(neftune_alpha) {}

  // The sums must be zero. When memory runs out, it starts again on a leaner plan.
  PreferenceFigures operator()(const Step& step, const MicroBatch& examples) const;

  // Where one example's numbers stop being finite, as in "in layer 3", or empty if they do not. The sums are
  // zero before and after.
  std::string locate_non_finite(const Step& step, const Example& example, bool searches_gradients) const;

  const Compute& compute() const { return compute_; }

 private:
  PreferenceFigures run(const Step& step, const MicroBatch& examples,
                        const ActivationCheckpointing::Inspect& inspect) const;

  const Compute& compute_;
  const Model& model_;
  const Task& task_;
  const Parameters& parameters_;
  PlanKeeper& plans_;
  double router_aux_loss_coef_;
  double neftune_alpha_;
};

}  // namespace ringtune
