#pragma once

#include <map>
#include <span>

#include "core/batching/distributed_sampler.h"
#include "core/layers/activation_checkpointing.h"
#include "core/layers/block_cost.h"
#include "core/layers/parameters.h"
#include "core/ranks/communicator.h"

namespace ringtune {

// Where one row's numbers stop being finite, as in "in layer 3", or empty if they do not. `pass` runs the row
// forward and backward, and calls its argument for each block. The sums are zero before and after.
std::string locate_non_finite(const Parameters& parameters, std::span<const BlockCost> blocks,
                              bool searches_gradients,
                              const std::function<void(const ActivationCheckpointing::Inspect&)>& pass);

// The rows of a step whose numbers are not finite, each with the place where they stop being so.
using NonFiniteRows = std::map<int64_t, std::string>;

// Collective. Gathers these rows from all ranks.
NonFiniteRows gather_rows(Communicator& ranks, const NonFiniteRows& own);

// Warns that a step is skipped. Throws SharedError instead when too many were, one after another.
void report_skipped_step(const GlobalBatch& batch, const NonFiniteRows& rows, int64_t steps_in_a_row,
                         DType dtype);

}  // namespace ringtune
