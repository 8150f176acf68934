#include "core/train/non_finite.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// Both reductions pass NaN on, and need no memory.
bool is_finite(const Tensor& tensor) {
  const Tensor values = tensor.detach();
  return std::isfinite(values.max().item<double>()) && std::isfinite(values.min().item<double>());
}

std::string name_of_block(std::span<const BlockCost> blocks, size_t index) {
  const size_t stream = blocks[index].stream;
  const auto number = std::ranges::count(blocks.first(index), stream, &BlockCost::stream);
  if (blocks.back().stream == 0) return fmt::format("layer {}", number);
  return fmt::format("{} layer {}", stream == 0 ? "encoder" : "decoder", number);
}

// The backward pass goes from the last parameter to the first.
std::string locate_in_gradients(const Parameters& parameters) {
  for (const auto& parameter : std::views::reverse(parameters.all())) {
    if (!is_finite(parameter.gradient)) return "in the gradient of " + parameter.name;
  }
  return "";
}

std::string describe(const NonFiniteRows& rows) {
  if (rows.empty()) return "No row does it alone.";
  const auto& [row, place] = *rows.begin();
  return fmt::format("Row {} stops being finite {}{}.", row, place,
                     rows.size() > 1 ? fmt::format(", and {} more of them somewhere", rows.size() - 1) : "");
}

}  // namespace

std::string locate_non_finite(const Parameters& parameters, std::span<const BlockCost> blocks,
                              bool searches_gradients,
                              const std::function<void(const ActivationCheckpointing::Inspect&)>& pass) {
  std::string place;
  size_t index = 0;
  parameters.gradients_and_loss().zero_();
  pass([&](const Tensor& input, const Tensor& output) {
    if (place.empty() && !is_finite(output))
      place = fmt::format("{} {}", is_finite(input) ? "in" : "before", name_of_block(blocks, index));
    ++index;
  });
  if (place.empty() && !is_finite(parameters.loss_sum())) place = "after the last layer";
  if (place.empty() && searches_gradients) place = locate_in_gradients(parameters);
  parameters.gradients_and_loss().zero_();
  return place;
}

NonFiniteRows gather_rows(Communicator& ranks, const NonFiniteRows& own) {
  NonFiniteRows all;
  for (const std::string& rows : ranks.all_gather(json_text(Json(own))))
    all.merge(Json::parse(rows).get<NonFiniteRows>());
  return all;
}

void report_skipped_step(const GlobalBatch& batch, const NonFiniteRows& rows, int64_t steps_in_a_row,
                         DType dtype) {
  constexpr int64_t kMostInARow = 3;
  if (steps_in_a_row >= kMostInARow) {
    throw SharedError(
        ExitStatus::kFailed,
        fmt::format("step {}: the loss or its gradient was not finite {} times in a row. {} {}", batch.step,
                    steps_in_a_row, describe(rows),
                    dtype == DType::kFloat16
                        ? "The model may overflow float16: train in bfloat16 or float32 (--dtype)."
                        : "Lower learning_rate, and check the model's weights for NaN."));
  }
  std::vector<int64_t> shown(std::min<size_t>(batch.examples.size(), 16));
  for (size_t i = 0; i < shown.size(); ++i) shown[i] = batch.examples[i].row;
  log::warn(fmt::format(
      "step {} is skipped: its loss or gradient is not finite. Its rows, counted from 0: {}{}. {}",
      batch.step, fmt::join(shown, ", "), shown.size() < batch.examples.size() ? " and more" : "",
      describe(rows)));
}

}  // namespace ringtune
