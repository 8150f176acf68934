#include "core/memory/plan_text.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/memory/step_time.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

struct Line {
  const char* key;
  const char* title;
  int64_t MemoryUse::* bytes;
};

constexpr std::array kLines{Line{"base_weights", "base weights", &MemoryUse::weights},
                            Line{"adapters", "adapters", &MemoryUse::trained_values},
                            Line{"gradients", "gradients", &MemoryUse::gradients},
                            Line{"optimizer", "optimiser", &MemoryUse::optimizer},
                            Line{"activations", "activations", &MemoryUse::activations},
                            Line{"logits", "logits", &MemoryUse::logits},
                            Line{"generation", "generation", &MemoryUse::generation},
                            Line{"workspaces", "workspaces", &MemoryUse::workspaces},
                            Line{"cuda_context", "CUDA context (estimate)", &MemoryUse::context},
                            Line{"nccl", "NCCL (estimate)", &MemoryUse::nccl},
                            Line{"fragmentation", "fragmentation (estimate)", &MemoryUse::fragmentation}};

}  // namespace

std::string describe(const Plan& plan, const MemoryNeeds& needs) {
  std::vector<std::string> parts{fmt::format("up to {} tokens at once", plan.planned_tokens)};
  if (needs.trains)
    parts.push_back(fmt::format("{} of {} blocks recomputed", plan.recomputed_blocks, needs.blocks.size()));
  if (plan.offload_activations) parts.emplace_back("their inputs offloaded");
  if (plan.mlp_tile_tokens > 0) parts.push_back(fmt::format("MLPs in tiles of {}", plan.mlp_tile_tokens));
  if (needs.workload.beams > 0)
    parts.push_back(fmt::format("generating for {} at once", count_of(plan.generated_rows, "row")));
  if (!needs.are_stored_expanded)
    parts.emplace_back(plan.keep_expanded_weights ? "weights kept expanded" : "weights expanded as needed");
  if (plan.stream_weights) {
    if (plan.streamed_blocks > 0)
      parts.push_back(fmt::format("{} streamed", count_of(plan.streamed_blocks, "block")));
    if (needs.table_bytes > 0) parts.emplace_back("embeddings on the host");
  }
  if (plan.shard_optimizer) parts.emplace_back("optimiser sharded");
  if (plan.offload_optimizer) parts.emplace_back("optimiser offloaded");

  const MemoryUse use = memory_use(needs, plan);
  return fmt::format("{}, about {}{}", fmt::join(parts, ", "), format_bytes(use.total()),
                     use.host() > 0 ? fmt::format(" and {} on the host", format_bytes(use.host())) : "");
}

std::string describe(const std::vector<ShortRowPlan>& plans) {
  std::string text;
  for (const auto& [longest_row, plan, bytes] : plans) {
    text += fmt::format("; in a step with no row above {} tokens: up to {} at once, {} recomputed{}{}",
                        longest_row, plan.planned_tokens, plan.recomputed_blocks,
                        plan.offload_activations ? " and offloaded" : "",
                        plan.mlp_tile_tokens > 0 ? ", MLPs in tiles" : "");
  }
  return text;
}

nlohmann::ordered_json as_json(const Plan& plan) {
  return {{"micro_batch_tokens", plan.micro_batch_tokens},
          {"planned_tokens", plan.planned_tokens},
          {"recomputed_blocks", plan.recomputed_blocks},
          {"keep_expanded_weights", plan.keep_expanded_weights},
          {"activation_offloading", plan.offload_activations},
          {"offload_optimizer", plan.offload_optimizer},
          {"mlp_tile_tokens", plan.mlp_tile_tokens},
          {"loss_chunk_tokens", plan.loss_chunk_rows},
          {"stream_weights", plan.stream_weights},
          {"streamed_blocks", plan.streamed_blocks},
          {"shard_optimizer", plan.shard_optimizer}};
}

std::vector<std::pair<std::string, int64_t>> memory_lines(const MemoryNeeds& needs, const Plan& plan) {
  const MemoryUse use = memory_use(needs, plan);
  std::vector<std::pair<std::string, int64_t>> lines;
  const auto add = [&](std::string_view title, int64_t bytes) {
    if (bytes > 0) lines.emplace_back(title, bytes);
  };
  for (const Line& line : kLines)
    add(needs.trains_all_weights && line.bytes == &MemoryUse::trained_values ? "trained weights" : line.title,
        use.*line.bytes);
  add("in all", use.total());
  add("on the host: block inputs", use.host_activations);
  add("on the host: optimiser", use.host_optimizer);
  add("on the host: streamed weights", use.host_weights);
  add("on the host, for each node", use.host() * needs.node_ranks);
  return lines;
}

std::string memory_table(const MemoryNeeds& needs, const Plan& plan) {
  std::string table;
  for (const auto& [title, bytes] : memory_lines(needs, plan))
    table += fmt::format("  {:<30}{:>10}\n", title, format_bytes(bytes));
  return table;
}

nlohmann::ordered_json as_json(const MemoryUse& use) {
  nlohmann::ordered_json json;
  for (const Line& line : kLines) json[line.key] = use.*line.bytes;
  return json;
}

std::string describe_speed(const MemoryNeeds& needs, const Plan& plan) {
  const StepTime time = step_time(needs, plan);
  const bool step_is_small = plan.planned_tokens >= needs.workload.most_tokens;
  const auto [cost, cause] = std::max<std::pair<double, std::string_view>>(
      {{time.recomputation, "recomputation, which more memory would spare"},
       {time.tiling, "tiling, which more memory would spare"},
       {time.expansion, "expanding the weights, which more memory would spare"},
       {time.offloading, "copies to the host, which more memory would spare"},
       {time.streaming,
        "the link to the host, over which weights are streamed: more tokens at once or more memory would "
        "spare that"},
       {time.small_passes,
        step_is_small ? "small products: a step gives each rank few tokens" : "small micro-batches"}});
  constexpr double kWorthNaming = 0.07;
  if (cost < kWorthNaming * time.total()) return "the matrix products that no plan avoids";
  return fmt::format("{} (an estimated {:.0f}% of the time)", cause, 100 * cost / time.total());
}

}  // namespace ringtune
