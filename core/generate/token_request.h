#pragma once

#include <span>
#include <vector>

#include "core/generate/settings.h"
#include "kernels/ops/choose_tokens.h"

namespace ringtune {

// What the searches ask of ChooseTokens in one step: a row of lists for each branch, and a key too when they
// sample.
struct TokenRequest {
  std::vector<int32_t> lists;
  std::vector<int32_t> offsets{0};
  std::vector<uint64_t> keys;

  void add_list(std::span<const TokenId> tokens) {
    lists.insert(lists.end(), tokens.begin(), tokens.end());
    offsets.push_back(static_cast<int32_t>(lists.size()));
  }
};

// There are enough to fill the beams even if each could end with every EOS.
inline int32_t choices_per_branch(const GenerationSettings& settings) {
  return static_cast<int32_t>(settings.num_beams > 1 ? settings.num_beams * (1 + std::ssize(settings.eos_ids))
                                                     : 1);
}

// The op as far as the settings decide it. Its operands are still to be filled in.
inline ChooseTokens choosing_by(const GenerationSettings& settings) {
  return {.vocabulary = static_cast<int32_t>(settings.vocabulary),
          .count = choices_per_branch(settings),
          .normalises = settings.num_beams > 1,
          .repetition_penalty = static_cast<float>(settings.repetition_penalty),
          .sampling = {settings.temperature, settings.top_p, settings.min_p, settings.top_k}};
}

}  // namespace ringtune
