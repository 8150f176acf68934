#pragma once

#include <cstdint>

namespace ringtune {

// The lengths, in tokens, of the answers that a model was trained on. Both are 0 when that is not known.
struct AnswerLengths {
  int64_t shortest = 0;
  int64_t longest = 0;
};

}  // namespace ringtune
