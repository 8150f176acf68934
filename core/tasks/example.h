#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/tasks/preference_row.h"

namespace ringtune {

// A row as the model and its loss see it.
struct Example {
  struct Target {
    int64_t position;  // in the last sequence
    int64_t label;     // a token or a class
  };

  // A pair's second text lies in the same sequence, from `start` on. It goes on from the first `shared`
  // tokens, which both texts begin with and which are computed once.
  struct Fork {
    int64_t start = 0;  // 0 without a second text
    int64_t shared = 0;

    // Where a position of the second text lies in the sequence.
    int64_t place_of(int64_t position) const {
      return position < shared ? position : start + position - shared;
    }
  };

  int64_t row = 0;
  std::vector<std::vector<int32_t>> sequences;  // one for each of the model's streams
  std::vector<Target> targets;
  std::vector<float> values;   // equally many for each target, when the targets are numbers
  int64_t first_position = 0;  // of the last sequence, which while generating continues a cached one
  int64_t second_text = 0;     // above 0, where the tokens of type 1 start
  Fork fork;
  PreferenceRow preference;

  int64_t tokens() const {
    int64_t count = 0;
    for (const auto& sequence : sequences) count += std::ssize(sequence);
    return count;
  }
};

// What an encoder-decoder's decoder reads in order to produce `ids`.
inline std::vector<int32_t> shifted_right(std::span<const int32_t> ids, int32_t start) {
  std::vector<int32_t> shifted{start};
  shifted.insert(shifted.end(), ids.begin(), ids.end() - 1);
  return shifted;
}

}  // namespace ringtune
