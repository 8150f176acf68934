#pragma once

#include "core/infer/generator.h"

// Each gives a line of JSON for each row, in their order. A row without tokens gets nulls.
namespace ringtune {

std::vector<std::string> predict_from_scores(const Inference& inference, std::span<const Row> rows);
std::vector<std::string> predict_texts(const Generator& generator, std::span<const Row> rows);

}  // namespace ringtune
