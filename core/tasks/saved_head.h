#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/layers/model.h"

namespace ringtune {

class JsonFields;
class SavedAdapter;
struct TrainingRecord;

// config.json's problem_type for each kind of head.
inline constexpr std::string_view kOneOfManyProblem = "single_label_classification";
inline constexpr std::string_view kMultiLabelProblem = "multi_label_classification";
inline constexpr std::string_view kRegressionProblem = "regression";

// Whose weights a sequence head starts from.
enum class HeadSource { kBase, kAdapter, kNew };

// The sequence head that an adapter or a base model brings.
struct SavedHead {
  HeadSource source;
  std::vector<std::string> names;  // of its outputs; LABEL_0 and so on if config.json does not name them
  std::string problem_type;        // empty when nothing tells it

  // "the adapter's own"
  std::string_view owner() const {
    return source == HeadSource::kAdapter ? "the adapter's own" : "the model's own";
  }
};

// Whether config.json describes a model with a sequence head.
bool has_sequence_head(const JsonFields& config);

// Finds the adapter's head, or else the base model's.
std::optional<SavedHead> find_saved_head(const JsonFields& config, const Model::Traits& traits,
                                         const SavedAdapter* adapter, const TrainingRecord* record);

// `prefix` and a number, for each of `count` outputs.
std::vector<std::string> numbered(std::string_view prefix, int64_t count);

}  // namespace ringtune
