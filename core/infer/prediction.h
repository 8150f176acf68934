#pragma once

#include "core/infer/generator.h"

// These functions give a line of JSON for each row, in order. A row without tokens gets nulls.
namespace ringtune {

std::vector<std::string> predict_from_scores(const Inference& inference, std::span<const Row> rows);
std::vector<std::string> predict_texts(const Generator& generator, std::span<const Row> rows);

}  // namespace ringtune
