#include "core/memory/plan_keeper.h"

#include <utility>

#include "core/memory/plan_text.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/units.h"
#include "kernels/out_of_memory.h"

namespace ringtune {

PlanKeeper::PlanKeeper(Setting setting, const Plan& plan, std::vector<ShortRowPlan> short_row_plans)
    : setting_(std::move(setting)),
      plan_(plan),
      short_row_plans_(std::move(short_row_plans)),
      any_tensor_(setting_.device.empty({1}, at::kFloat).zero_()) {
  adopt(plan);
}

const Plan& PlanKeeper::plan_for(int64_t longest_row) const {
  const Plan* found = &plan_;
  for (const ShortRowPlan& shorter : short_row_plans_) {
    if (longest_row <= shorter.longest_row) found = &shorter.plan;
  }
  return *found;
}

void PlanKeeper::adopt(const Plan& plan) {
  if (plan_.keep_expanded_weights && !plan.keep_expanded_weights) setting_.compact_weights();
  plan_ = plan;
  offload_.reset();
  if (const int64_t bytes = memory_use(setting_.needs, plan).host_activations; bytes > 0)
    offload_ = std::make_unique<ActivationOffload>(setting_.device, bytes);
}

// Kernels are loaded at first use, outside the allocator, and such a failure cannot be recovered from.
void PlanKeeper::leave_room_for_the_driver() const {
  Device& device = setting_.device;
  const int64_t free = device.free_bytes();
  const int64_t reachable = device.used_bytes() + free - std::min(256 * kMiB, free / 4);
  device.limit_memory(std::min(reachable, setting_.limits.device - fixed_overhead(setting_.needs)));
}

void PlanKeeper::attempt(const std::function<void()>& work) {
  const Plan first = plan_;
  const bool has_recovered = recoveries_ > 0;
  // The leanest plan gets a second try, since whatever took the memory may have let go of it.
  for (bool is_last_try = false;;) {
    try {
      work();
      break;
    } catch (const c10::Error& error) {
      if (!is_out_of_memory(error)) throw;
      if (is_last_try) {
        throw Error(
            ExitStatus::kDoesNotFit,
            fmt::format(
                "out of memory even with the leanest plan ({}). Something else has taken memory since the "
                "start: end it and resume, or start anew with a lower max_length.{}",
                describe(plan_, setting_.needs),
                setting_.needs.workload.beams > 0 ? " Or an answer has grown too long: lower max_new_tokens."
                                                  : ""));
      }
    }
    release_failed_pass(any_tensor_);
    if (offload_) offload_->clear();
    if (setting_.needs.on_gpu) leave_room_for_the_driver();
    recoveries_ += 1;
    if (!std::exchange(short_row_plans_, {}).empty()) continue;

    const std::optional<Plan> leaner = leaner_plan(setting_.needs, plan_, setting_.limits.host);
    is_last_try = !leaner;
    if (leaner) adopt(*leaner);
  }
  if (plan_ == first && (has_recovered || recoveries_ == 0)) return;
  log::warn_on_any_rank(fmt::format(
      "{} ran out of memory and did its share again, to the same result. Its plan from here on: {}",
      setting_.place, describe(plan_, setting_.needs)));
}

}  // namespace ringtune
