#include "core/layers/parameters.h"

#include <c10/util/accumulate.h>

namespace ringtune {

Tensor stacked(const Tensor& first, int64_t rows) {
  if (!first.defined()) return {};
  if (first.dim() == 1) return first.as_strided({rows}, {1});
  return first.as_strided({rows, first.size(-1)}, {first.size(-1), 1});
}

const Parameter& Parameters::declare(std::string name, std::vector<int64_t> shape, bool stacked) {
  const bool is_vector = shape.size() == 1;
  int64_t& end = is_vector ? vectors_end_ : stack_end_;
  offsets_.push_back(stacked ? end : aligned(is_vector ? vectors_end_ : matrices_end_));
  end = offsets_.back() + c10::multiply_integers(shape);
  if (!is_vector) {
    stack_rows_ = (stacked ? stack_rows_ : 0) + shape[0];
    matrices_end_ = end + (aligned_for_products(stack_rows_) - stack_rows_) * shape[1];
  }
  return parameters_.emplace_back(Parameter{std::move(name), std::move(shape)});
}

int64_t Parameters::count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += c10::multiply_integers(parameter.shape);
  return count;
}

int64_t Parameters::aligned(int64_t offset) {
  constexpr int64_t kAlignment = kAdamWBlock;  // so that tensors share no 8-bit scale; cuBLAS likes it too
  return divide_up(offset, kAlignment) * kAlignment;
}

void Parameters::refresh_values() const {
  values_.copy_(masters_);
  if (has_all_masters()) return;
  own_masters_.copy_(shard_of(masters_));
  masters_.zero_();
}

void Parameters::negate(const Parameter& parameter) const {
  parameter.value.mul_(-1);
  if (own_masters_.is_alias_of(values_)) return;
  const int64_t start = parameter.value.storage_offset() - values_.storage_offset() - shard_start();
  // A slice ends with the shard by itself, but a negative bound would count from there.
  own_masters_.slice(0, std::max<int64_t>(0, start), std::max<int64_t>(0, start + parameter.value.numel()))
      .mul_(-1);
}

void Parameters::allocate(const Compute& compute, bool with_gradients, Shard shard) {
  shard_ = shard;
  const auto zeros = [&](int64_t count) { return compute.device.empty({count}, at::kFloat).zero_(); };
  const int64_t padded_length = shard.count * shard_length(shard.count);
  values_ = compute.empty({padded_length}).zero_();
  if (with_gradients) sums_ = zeros(padded_length + 1);
  if (is_sharded() && compute.dtype != DType::kFloat32) {
    masters_ = gradients();
    own_masters_ = zeros(shard_length(shard.count));
  } else {
    masters_ = compute.dtype == DType::kFloat32 ? values_ : zeros(padded_length);
    own_masters_ = shard_of(masters_);
  }

  for (size_t i = 0; i < parameters_.size(); ++i) {
    Parameter& parameter = parameters_[i];
    const int64_t offset = offsets_[i] + (parameter.shape.size() == 1 ? matrices_length() : 0);
    const auto view_of = [&](const Tensor& flat) {
      return flat.narrow(0, offset, c10::multiply_integers(parameter.shape)).view(parameter.shape);
    };
    parameter.master = view_of(masters_);
    parameter.value = view_of(values_);
    if (with_gradients) parameter.gradient = view_of(sums_);
  }
}

}  // namespace ringtune
