#pragma once

#include <functional>
#include <memory>

#include "core/layers/activation_checkpointing.h"
#include "core/memory/planner.h"

namespace ringtune {

// Holds the plan in force, and trades it for a leaner one when memory runs out. No other rank need know.
class PlanKeeper {
 public:
  struct Setting {
    Device& device;
    MemoryNeeds needs;
    MemoryLimits limits;
    std::string place;                      // for the message
    std::function<void()> compact_weights;  // frees the dequantised copies
  };
  PlanKeeper(Setting setting, const Plan& plan, std::vector<ShortRowPlan> short_row_plans = {});

  const Plan& plan() const { return plan_; }
  // The plan for this rank's part of a step, chosen by the tokens in its longest row.
  const Plan& plan_for(int64_t longest_row) const;
  ActivationCheckpointing checkpointing(const Plan& plan) const {
    return {plan.recomputed_blocks, plan.mlp_tile_tokens,
            plan.offload_activations ? offload_.get() : nullptr};
  }
  int64_t recoveries() const { return recoveries_; }

  // Runs `work`, and again on a leaner plan whenever memory runs out. It must start afresh each time, and not
  // communicate.
  void attempt(const std::function<void()>& work);

 private:
  void adopt(const Plan& plan);
  void leave_room_for_the_driver() const;

  Setting setting_;
  Plan plan_;
  std::vector<ShortRowPlan> short_row_plans_;  // given up when memory runs out
  std::unique_ptr<ActivationOffload> offload_;
  Tensor any_tensor_;
  int64_t recoveries_ = 0;
};

}  // namespace ringtune
