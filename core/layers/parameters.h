#pragma once

#include <deque>
#include <string>

#include "core/layers/pass.h"

namespace ringtune {

// A trained tensor, as views of the flat buffers.
struct Parameter {
  std::string name;  // as Hugging Face stores it
  std::vector<int64_t> shape;
  Tensor master;    // float32; see Parameters::masters
  Tensor value;     // in the compute dtype
  Tensor gradient;  // float32
};

// Lengthens a parameter's view to `rows`, so that it covers those stacked under it. An undefined tensor stays
// undefined.
Tensor stacked(const Tensor& first, int64_t rows);

// Which of how many equal parts of the flat buffers a rank updates.
struct Shard {
  int index = 0;
  int count = 1;
};

// All trained values in one buffer and their gradients in another, so that a step needs one all-reduce. The
// matrices come first, and then the biases and gains, which weight decay spares.
class Parameters {
 public:
  // With `stacked`, the tensor lies directly under the last one of its kind. Zeros follow each stack, so it
  // can be lengthened to aligned_for_products of its rows.
  const Parameter& declare(std::string name, std::vector<int64_t> shape, bool stacked = false);
  // Everything starts at zero. Only with gradients can there be several shards.
  void allocate(const Compute& compute, bool with_gradients, Shard shard = {});
  // Copies the masters to the values that the layers compute with. Call it after writing to the masters.
  void refresh_values() const;
  // Changes the sign of a parameter's values and of this rank's masters of them.
  void negate(const Parameter& parameter) const;

  const std::deque<Parameter>& all() const { return parameters_; }
  // `count` is the number of trained values. `length` includes the gaps that align them.
  int64_t count() const;
  int64_t length() const { return matrices_length() + aligned(vectors_end_); }
  int64_t matrices_length() const { return aligned(matrices_end_); }

  bool is_sharded() const { return shard_.count > 1; }
  // The values of a shard, which are whole blocks of 8-bit moments. The last shards may end in padding.
  int64_t shard_length(int shards) const { return aligned(divide_up(length(), shards)); }
  int64_t shard_start() const { return shard_.index * shard_length(shard_.count); }
  int64_t shard_end() const { return shard_start() + shard_length(shard_.count); }
  // This rank's part of one of the flat buffers.
  Tensor shard_of(const Tensor& flat) const { return flat.slice(0, shard_start(), shard_end()); }

  // With shards and a 16-bit dtype, a rank keeps only own_masters. All masters then lie in the gradients'
  // buffer while they are loaded or saved, and at no other time.
  const Tensor& masters() const { return masters_; }
  const Tensor& own_masters() const { return own_masters_; }
  bool has_all_masters() const { return own_masters_.is_alias_of(masters_); }
  // The weights in the compute dtype. In float32 they are the masters themselves.
  const Tensor& values() const { return values_; }
  Tensor gradients() const { return sums_.narrow(0, 0, values_.numel()); }
  // The step's summed loss lies behind the gradients, and travels in their all-reduce.
  Tensor loss_sum() const { return sums_.narrow(0, values_.numel(), 1); }
  const Tensor& gradients_and_loss() const { return sums_; }

 private:
  static int64_t aligned(int64_t offset);

  std::deque<Parameter> parameters_;
  std::vector<int64_t> offsets_;  // among the matrices, or among the vectors
  int64_t stack_end_ = 0;         // of the last matrix
  int64_t stack_rows_ = 0;
  int64_t matrices_end_ = 0;
  int64_t vectors_end_ = 0;
  Shard shard_;
  Tensor masters_;
  Tensor own_masters_;
  Tensor values_;
  Tensor sums_;
};

}  // namespace ringtune
