#pragma once

#include <c10/util/accumulate.h>

#include <string>
#include <vector>

#include "core/layers/parameters.h"

namespace ringtune {

// One tensor of the Hugging Face model.
struct Weight {
  enum class Start { kRandom, kOne, kZero };

  std::string name;
  std::vector<int64_t> shape;
  Start start = Start::kRandom;  // in a fresh model
  // The names of all the tensors that are this one, itself included. Files keep the first.
  std::vector<std::string> tied_names;
  bool is_buffer = false;          // never trained, and fresh when the files lack it
  bool is_only_looked_up = false;  // a table that no head is tied to
  bool is_on_host = false;         // such a table may stay there, if it is frozen
  bool is_fresh = false;           // not read from the base model

  std::string stored_name;  // where the base model's files have it
  const Parameter* trained = nullptr;
  Tensor value;  // undefined for a frozen linear layer's matrix, which its FrozenWeight holds

  int64_t elements() const { return c10::multiply_integers(shape); }
  // Where a backward pass adds its gradient. Undefined for a frozen weight.
  Tensor gradient() const { return trained != nullptr ? trained->gradient : Tensor(); }
};

}  // namespace ringtune
