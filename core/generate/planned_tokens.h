#pragma once

#include <algorithm>

#include "core/generate/settings.h"

namespace ringtune {

// The room that each beam's cache starts with. A limit far above it mostly means "no limit".
inline constexpr int64_t kFirstNewTokens = 1024;

// How many new tokens of each beam the memory plan provides for. The cache may grow beyond them.
inline int64_t planned_new_tokens(const GenerationSettings& settings, const AnswerLengths& answers) {
  const int64_t certain = std::max(settings.min_new_tokens, settings.min_length);
  // The length is doubled, since the cache grows in leaps.
  const int64_t likely = std::max(kFirstNewTokens, 2 * std::max(certain, answers.longest));
  return std::min(likely, settings.most_new_tokens(1));
}

}  // namespace ringtune
