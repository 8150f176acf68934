#pragma once

#include <deque>
#include <string>

#include "core/layers/pass.h"

namespace ringtune {

// A trained tensor, as views of the flat buffers.
struct Parameter {
  std::string name;  // as Hugging Face stores it
  std::vector<int64_t> shape;
  Tensor master;    // float32
  Tensor value;     // in the compute dtype
  Tensor gradient;  // float32
};

// Lengthens a parameter's view to `rows`, so that it covers those stacked under it. An undefined tensor stays
// undefined.
Tensor stacked(const Tensor& first, int64_t rows);

// All trained values in one buffer and their gradients in another, so that a step needs one all-reduce. The
// matrices come first, and then the biases and gains, which weight decay spares.
class Parameters {
 public:
  // With `stacked`, the tensor lies directly under the last one of its kind. Zeros follow each stack, so it
  // can be lengthened to aligned_for_products of its rows.
  const Parameter& declare(std::string name, std::vector<int64_t> shape, bool stacked = false);
  // Everything starts at zero.
  void allocate(const Compute& compute, bool with_gradients);
  // Copies the float32 masters into the compute dtype. Call it after writing to them.
  void refresh_values() const { values_.copy_(masters_); }

  const std::deque<Parameter>& all() const { return parameters_; }
  // Trained values, and the buffers' length with the gaps that align them.
  int64_t count() const;
  int64_t length() const { return matrices_length() + aligned(vectors_end_); }
  int64_t matrices_length() const { return aligned(matrices_end_); }

  const Tensor& masters() const { return masters_; }
  // The weights in the compute dtype. In float32 they are the masters themselves.
  const Tensor& values() const { return values_; }
  Tensor gradients() const { return sums_.narrow(0, 0, length()); }
  // The step's summed loss lies behind the gradients, and travels in their all-reduce.
  Tensor loss_sum() const { return sums_.narrow(0, length(), 1); }
  const Tensor& gradients_and_loss() const { return sums_; }

 private:
  static int64_t aligned(int64_t offset);

  std::deque<Parameter> parameters_;
  std::vector<int64_t> offsets_;  // among the matrices, or among the vectors
  int64_t stack_end_ = 0;         // of the last matrix
  int64_t stack_rows_ = 0;
  int64_t matrices_end_ = 0;
  int64_t vectors_end_ = 0;
  Tensor masters_;
  Tensor values_;
  Tensor sums_;
};

}  // namespace ringtune
