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
  // Files may hold it as these equal pieces instead, one under the other, as they do each expert's matrices.
  std::vector<std::string> piece_names;
  bool is_buffer = false;          // never trained, and fresh when the files lack it
  bool may_be_absent = false;      // then it starts fresh
  bool is_only_looked_up = false;  // a table that no head is tied to
  bool is_on_host = false;         // such a table may stay there, if it is frozen
  bool is_fresh = false;           // not read from the base model
  bool has_token_rows = false;     // a row for each token of the vocabulary
  int64_t grown_rows = 0;          // how many rows at its end the base model's files lack
  std::vector<int64_t> new_rows;   // of added tokens. These and the grown rows start from the others' mean

  std::string stored_name;  // where the base model's files have it
  bool is_in_pieces = false;
  const Parameter* trained = nullptr;
  // A frozen table may have these rows replaced by trained ones.
  std::vector<int64_t> trained_row_ids;
  const Parameter* trained_rows = nullptr;
  Tensor value;  // undefined for a frozen linear layer's matrix, which its FrozenWeight holds

  int64_t elements() const { return c10::multiply_integers(shape); }
  // Where a backward pass adds its gradient. Undefined for a frozen weight.
  Tensor gradient() const { return trained != nullptr ? trained->gradient : Tensor(); }
  // Its value in float32, for LibTorch's own operators to differentiate.
  Tensor tracked() const {
    return with_backward({}, {value.to(at::kFloat)}, trained != nullptr, [this](const Tensors& gradients) {
      gradient().add_(gradients[0]);
      return Tensors{};
    })[0];
  }
};

}  // namespace ringtune
