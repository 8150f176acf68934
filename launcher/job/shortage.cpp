#include "launcher/job/shortage.h"

#include <fmt/ranges.h>

#include <bit>

#include "core/memory/plan_text.h"
#include "core/options/memory_options.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

struct Change {
  std::string options;
  std::function<void(TrainingMethod&)> apply;
};

// The changes that are not in force yet, starting with the one that alters the result least.
std::vector<Change> changes_to(const TrainingMethod& method) {
  std::vector<Change> changes;
  if (method.optimizer.optim == Optim::kAdamW)
    changes.push_back(
        {"--optim adamw_8bit", [](TrainingMethod& to) { to.optimizer.optim = Optim::kAdamW8Bit; }});
  if (method.optimizer.optim == Optim::kPagedAdamW32Bit)
    changes.push_back({"--optim paged_adamw_8bit",
                       [](TrainingMethod& to) { to.optimizer.optim = Optim::kPagedAdamW8Bit; }});
  if (!method.peft.use_peft)
    changes.push_back(
        {"--use_peft true --load_in_4bit false", [](TrainingMethod& to) { to.peft.use_peft = true; }});
  if (!method.peft.load_in_4bit) {
    changes.push_back({method.peft.use_peft ? "--load_in_4bit true" : "--use_peft true --load_in_4bit true",
                       [](TrainingMethod& to) { to.peft.use_peft = to.peft.load_in_4bit = true; }});
  }
  return changes;
}

MemoryNeeds with_rows_cut(MemoryNeeds needs, int64_t max_length, int64_t max_target_length) {
  Workload& load = needs.workload;
  load.longest_row =
      std::min(load.longest_row, max_length + (load.most_second_share > 0 ? max_target_length : 0));
  load.longest_sequence = std::min(load.longest_sequence, std::max(max_length, max_target_length));
  load.mean_row = std::min(load.mean_row, load.longest_row);
  load.most_tokens = std::min(load.most_tokens, load.most_rows * load.longest_row);
  return needs;
}

class RemedyFinder {
 public:
  RemedyFinder(const MemoryLimits& limits, const PlanChoices& choices) : limits_(limits), choices_(choices) {}

  bool add_if_fits(const std::string& options, const MemoryNeeds& needs, const PlanChoices& choices) {
    const MemoryUse use = memory_use(needs, leanest_plan(needs, choices, limits_.host));
    if (use.fits(limits_)) found.push_back({options, use.total()});
    return use.fits(limits_);
  }

  // Suggests the longest max_length that fits, among powers of two and three quarters of them.
  void add_shorter_rows(const std::string& other_options, const MemoryNeeds& needs,
                        const DataOptions& given) {
    const auto longest = static_cast<uint64_t>(needs.workload.longest_sequence);
    for (auto power = static_cast<int64_t>(std::bit_ceil(longest)); power >= 16; power /= 2) {
      for (const int64_t length : {power * 3 / 4, power / 2}) {
        if (length >= needs.workload.longest_sequence) continue;
        std::string options = fmt::format("{}--max_length {}", other_options, length);
        const int64_t target = std::min(length, given.max_target_length.value_or(length));
        if (target < given.max_target_length.value_or(0))
          options += fmt::format(" --max_target_length {}", length);
        if (length < given.text_stride.value_or(0)) options += fmt::format(" --text_stride {}", length);
        if (add_if_fits(options, with_rows_cut(needs, length, target), choices_)) return;
      }
    }
  }

  std::vector<Remedy> found;

 private:
  MemoryLimits limits_;
  PlanChoices choices_;
};

std::vector<Remedy> find_remedies(const Job& job, const DeviceSpec& device, const MemoryNeeds& needs,
                                  const MemoryLimits& limits) {
  const FrozenOptions& options = job.options;
  const PlanChoices choices = plan_choices(options);
  RemedyFinder finder(limits, choices);
  if (const std::vector<std::string> given = options.given_with(OptionPolicy::kFixesPlan); !given.empty())
    finder.add_if_fits(fmt::format("leave {} unset", fmt::join(given, ", ")), needs,
                       plan_choices({}, options.optimizer()));
  finder.add_shorter_rows("", needs, options.data());
  if (!needs.trains) return finder.found;

  const TrainingMethod own(options);
  // More ranks make each one's shard of the optimiser smaller.
  constexpr int kMostRanks = 64;
  for (DeviceSpec more = device; (more.ranks *= 2) <= kMostRanks && choices.shard_optimizer != false;) {
    if (finder.add_if_fits(fmt::format("{} ranks", more.ranks), memory_needs_without_weights(job, own, more),
                           choices))
      break;
  }
  TrainingMethod smallest = own;
  for (const Change& change : changes_to(own)) {
    TrainingMethod changed = own;
    change.apply(changed);
    change.apply(smallest);
    finder.add_if_fits(change.options, memory_needs_without_weights(job, changed, device), choices);
  }
  if (finder.found.empty() && !changes_to(own).empty()) {
    const std::string all = fmt::format("--use_peft true --load_in_4bit true --optim {}",
                                        smallest.optimizer.is_paged() ? "paged_adamw_8bit" : "adamw_8bit");
    const MemoryNeeds least = memory_needs_without_weights(job, smallest, device);
    if (!finder.add_if_fits(all, least, choices)) finder.add_shorter_rows(all + " ", least, options.data());
  }
  return finder.found;
}

}  // namespace

Shortage::Shortage(const Job& job, const DeviceSpec& device, const MemoryNeeds& needs,
                   const MemoryLimits& limits)
    : leanest(leanest_plan(needs, plan_choices(job.options), limits.host)),
      remedies(find_remedies(job, device, needs, limits)) {
  const MemoryUse use = memory_use(needs, leanest);
  message =
      use.host() > limits.host
          ? fmt::format(
                "the job needs {} of host memory on each rank, and {} is available (host_memory_limit).\n",
                format_bytes(use.host()), format_bytes(limits.host))
          : fmt::format("the job needs {} on each rank, and {} is available.\n", format_bytes(use.total()),
                        format_bytes(limits.device));
  message += fmt::format("Its longest row has {}.\n", count_of(needs.workload.longest_row, "token"));
  message += fmt::format("Its leanest plan: {}\n{}", describe(leanest, needs), memory_table(needs, leanest));

  const MemoryUse offloading = memory_use(needs, leanest_plan(needs, plan_choices(job.options), INT64_MAX));
  if (offloading.total() <= limits.device) {
    remedies.insert(remedies.begin(),
                    {fmt::format("{} of host memory for each rank", format_bytes(offloading.host())),
                     offloading.total()});
  }
  if (remedies.empty()) {
    message +=
        needs.trains
            ? "Neither a shorter max_length, 4 bits nor an 8-bit optimiser is enough. Take a "
              "smaller model, or more memory."
            : "Set load_in_4bit if it is off, lower max_new_tokens or num_beams, or give it more memory.";
    return;
  }
  message += "It fits with any one of these:";
  for (const Remedy& remedy : remedies)
    message += fmt::format("\n  {:>10}  {}", format_bytes(remedy.bytes), remedy.options);
}

Plan require_plan(const Job& job, const DeviceSpec& device, const MemoryNeeds& needs,
                  const MemoryLimits& limits) {
  if (const std::optional<Plan> plan = choose_plan(needs, plan_choices(job.options), limits)) return *plan;
  throw Error(ExitStatus::kDoesNotFit, Shortage(job, device, needs, limits).message);
}

}  // namespace ringtune
