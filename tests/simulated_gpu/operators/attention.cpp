// CPU forms of LibTorch's GPU-only attention operators. They refuse what the real ones refuse, and compute
// the plain formula.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cmath>
#include <map>

#include "kernels/ops/random.h"

namespace {

using at::Tensor;
using Arguments = std::map<std::string, c10::IValue>;

Arguments take_arguments(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto& declared = op.schema().arguments();
  Arguments arguments;
  for (size_t i = 0; i < declared.size(); ++i)
    arguments[declared[i].name()] = torch::jit::peek(stack, i, declared.size());
  torch::jit::drop(stack, declared.size());
  return arguments;
}

// One call of either kernel, as [tokens, heads, head_size].
class Problem {
 public:
  Problem(const Arguments& arguments, bool is_flash, uint64_t dropout_key = 0)
      : arguments_(arguments),
        is_flash_(is_flash),
        dropout_(arguments.at("dropout_p").toDouble()),
        dropout_key_(dropout_key),
        is_packed_(!arguments.at(is_flash ? "cum_seq_q" : "cu_seqlens_q").isNone() &&
                   arguments.at(is_flash ? "cum_seq_q" : "cu_seqlens_q").toTensor().defined()) {
    query_ = heads("query");
    key_ = heads("key");
    value_ = heads("value");
    query_starts_ =
        starts(is_flash ? "cum_seq_q" : "cu_seqlens_q", is_flash ? "max_q" : "max_seqlen_q", query_);
    key_starts_ = starts(is_flash ? "cum_seq_k" : "cu_seqlens_k", is_flash ? "max_k" : "max_seqlen_k", key_);
    TORCH_CHECK(query_starts_.size() == key_starts_.size() && key_.sizes() == value_.sizes());
    TORCH_CHECK(is_flash ? query_.size(1) % key_.size(1) == 0 : query_.size(1) == key_.size(1),
                "head counts");
    TORCH_CHECK(query_.size(2) == key_.size(2), "head sizes");
    // What this imitation does not compute must not be asked for.
    TORCH_CHECK(dropout_ == 0 || ((is_flash || !is_packed_) && dropout_ > 0 && dropout_ < 1),
                "that dropout is not imitated");
    for (const char* name : {"seqused_k", "seqlen_k"}) {
      TORCH_CHECK(!arguments.contains(name) || arguments.at(name).isNone(), name, " is not imitated");
    }
    TORCH_CHECK(is_flash || arguments.at("custom_mask_type").toInt() < 2, "that mask is not imitated");
    if (!is_flash) bias_ = arguments.at("bias").toOptional<Tensor>().value_or(Tensor());
    TORCH_CHECK(!bias_.defined() ||
                    (bias_.dtype() == query_.dtype() && bias_.stride(3) == 1 && bias_.stride(0) % 8 == 0),
                "the bias is misaligned, or of another dtype");
    causal_ = is_flash ? arguments.at("is_causal").toBool() : arguments.at("custom_mask_type").toInt() == 1;
    TORCH_CHECK(!causal_ || is_flash || query_starts_ == key_starts_,
                "only flash aligns that mask with the last key");
    read_window();
    TORCH_CHECK(!is_flash || dropout_ > 0 || arguments.at("max_q").toInt() > 1,
                "flash would take its decoding path");
    scale_ = arguments.at("scale").toOptional<double>().value_or(1 / std::sqrt(query_.size(2)));
  }

  // The output, and the logarithm of each softmax's denominator.
  std::pair<Tensor, Tensor> forward() const {
    const Tensor output = query_.new_empty(query_.sizes());
    const Tensor log_sums = query_.new_zeros(sizes_of_log_sums(), at::kFloat);
    for (size_t i = 0; i + 1 < query_starts_.size(); ++i) {
      const Tensor logits = scores(i);
      part_of(log_sums, i).copy_(logits.logsumexp(2));
      rows(output, query_starts_, i).copy_(drop(logits.softmax(2), i).matmul(per_query_head(value_, i)));
    }
    return {as_given(output), log_sums};
  }

  // From the saved output and sums, as the kernels do.
  std::vector<Tensor> backward(const std::string& gradient_name) const {
    const Tensor gradient = heads(gradient_name);
    const Tensor output = heads("out");
    TORCH_CHECK((output.is_contiguous() || !is_packed_) && output.sizes() == query_.sizes() &&
                    gradient.sizes() == query_.sizes(),
                "out's layout");
    std::vector<Tensor> results{query_.new_empty(query_.sizes()), key_.new_empty(key_.sizes()),
                                value_.new_empty(value_.sizes())};
    for (size_t i = 0; i + 1 < query_starts_.size(); ++i) {
      const auto own = [&](const Tensor& tensor) { return rows(tensor, query_starts_, i).to(at::kFloat); };
      const auto fold_heads = [&](const Tensor& tensor) {
        return tensor.unflatten(0, {key_.size(1), -1}).sum(1);
      };
      const Tensor log_sums = part_of(arguments_.at("logsumexp").toTensor(), i);
      const Tensor weights = scores(i).sub(log_sums.unsqueeze(2)).exp();
      const Tensor mean = own(gradient).mul(own(output)).sum(2, /*keepdim=*/true);
      const Tensor grad_scores =
          drop(own(gradient).matmul(per_query_head(value_, i).mT()), i).sub(mean).mul(weights).mul(scale_);
      rows(results[0], query_starts_, i).copy_(grad_scores.matmul(per_query_head(key_, i)));
      rows(results[1], key_starts_, i).copy_(fold_heads(grad_scores.mT().matmul(own(query_))));
      rows(results[2], key_starts_, i).copy_(fold_heads(drop(weights, i).mT().matmul(own(gradient))));
    }
    for (Tensor& result : results) result = as_given(result);
    return results;
  }

 private:
  int64_t sequences() const { return std::ssize(query_starts_) - 1; }

  // The efficient kernel pads each sequence's to a multiple of 32.
  std::vector<int64_t> sizes_of_log_sums() const {
    if (is_flash_ && is_packed_) return {query_.size(1), query_.size(0)};
    const int64_t longest = is_packed_ ? arguments_.at("max_seqlen_q").toInt() : query_.size(0) / sequences();
    return {sequences(), query_.size(1), is_flash_ ? longest : (longest + 31) / 32 * 32};
  }
  Tensor part_of(const Tensor& log_sums, size_t i) const {
    TORCH_CHECK(log_sums.sizes() == at::IntArrayRef(sizes_of_log_sums()), "logsumexp's sizes");
    if (log_sums.dim() == 2) return log_sums.slice(1, query_starts_[i], query_starts_[i + 1]);
    return log_sums.select(0, static_cast<int64_t>(i)).slice(1, 0, query_starts_[i + 1] - query_starts_[i]);
  }

  // Flash counts the keys before a query's own, and takes -1 for all. The efficient kernel counts its own
  // too, and takes 0.
  void read_window() {
    const auto number = [&](const char* name, int64_t absent) {
      return arguments_.at(name).toOptional<int64_t>().value_or(absent);
    };
    earlier_keys_ = is_flash_ ? number("window_size_left", -1) : number("window_size", 0) - 1;
    later_keys_ = is_flash_ ? number("window_size_right", -1) : -1;
    TORCH_CHECK(causal_ || is_flash_ || earlier_keys_ < 0, "the efficient kernel's window is causal");
  }

  // Like flash attention's, the mask depends on the generator's state and on a sequence's place in the call.
  Tensor drop(const Tensor& weights, size_t i) const {
    if (dropout_ == 0) return weights;
    const Tensor factors = weights.new_empty(weights.sizes());
    auto* factor = factors.data_ptr<float>();
    const uint64_t key = ringtune::derive_key(dropout_key_, i);
    for (int64_t j = 0; j < factors.numel(); ++j) {
      factor[j] = ringtune::random_unit(key, j) < dropout_ ? 0 : static_cast<float>(1 / (1 - dropout_));
    }
    return weights.mul(factors);
  }

  Tensor heads(const std::string& name) const {
    const Tensor tensor = arguments_.at(name).toTensor();
    const int64_t dimensions = is_flash_ && is_packed_ ? 3 : 4;
    TORCH_CHECK(tensor.dim() == dimensions && (is_flash_ || !is_packed_ || tensor.size(0) == 1), name,
                " has the wrong layout");
    TORCH_CHECK(tensor.dtype() == arguments_.at("query").toTensor().dtype() &&
                    (!is_flash_ || tensor.element_size() == 2),
                name, "'s dtype");
    TORCH_CHECK(tensor.stride(-1) == 1 && tensor.size(-1) % 8 == 0 &&
                    (!is_flash_ || tensor.size(-1) <= 192 || tensor.size(-1) == 256),
                name, "'s head size");
    TORCH_CHECK(tensor.stride(-2) % 8 == 0 && tensor.stride(-3) % 8 == 0 &&
                    reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0,
                name, " is misaligned");
    return tensor.flatten(0, -3);
  }

  std::vector<int32_t> starts(const std::string& name, const std::string& longest,
                              const Tensor& packed) const {
    if (!is_packed_) {
      std::vector<int32_t> even(arguments_.at("query").toTensor().size(0) + 1);
      for (size_t i = 0; i < even.size(); ++i)
        even[i] = static_cast<int32_t>(i * packed.size(0) / (even.size() - 1));
      return even;
    }
    const Tensor tensor = arguments_.at(name).toTensor();
    TORCH_CHECK(tensor.scalar_type() == at::kInt && tensor.dim() == 1 && tensor.is_contiguous(), name,
                " must be dense int32");
    std::vector values(tensor.const_data_ptr<int32_t>(), tensor.const_data_ptr<int32_t>() + tensor.numel());
    TORCH_CHECK(values.front() == 0 && values.back() == packed.size(0), name, " does not cover the tokens");
    TORCH_CHECK(tensor.diff().max().item<int64_t>() <= arguments_.at(longest).toInt(), longest,
                " is too small");
    TORCH_CHECK(arguments_.at(longest).toInt() <= packed.size(0), longest, " is too large");
    return values;
  }

  static Tensor rows(const Tensor& packed, const std::vector<int32_t>& offsets, size_t i) {
    return packed.slice(0, offsets[i], offsets[i + 1]).transpose(0, 1);
  }
  Tensor per_query_head(const Tensor& packed, size_t i) const {
    return rows(packed, key_starts_, i).to(at::kFloat).repeat_interleave(query_.size(1) / key_.size(1), 0);
  }
  Tensor scores(size_t i) const {
    const Tensor logits =
        rows(query_, query_starts_, i).to(at::kFloat).matmul(per_query_head(key_, i).mT()).mul(scale_);
    if (bias_.defined()) logits.add_(bias_.select(0, static_cast<int64_t>(i)));
    const Tensor all = logits.new_ones(logits.sizes(), at::kBool);
    // Flash's masks line the last query up with the last key.
    const int64_t own = is_flash_ ? logits.size(2) - logits.size(1) : 0;
    if (causal_) logits.masked_fill_(all.triu(own + 1), -INFINITY);
    if (earlier_keys_ >= 0) logits.masked_fill_(all.tril(own - earlier_keys_ - 1), -INFINITY);
    if (later_keys_ >= 0) logits.masked_fill_(all.triu(own + later_keys_ + 1), -INFINITY);
    return logits;
  }
  Tensor as_given(const Tensor& tensor) const {
    if (is_flash_ && is_packed_) return tensor;
    return tensor.unflatten(0, {is_packed_ ? 1 : sequences(), -1});
  }

  const Arguments& arguments_;
  bool is_flash_;
  double dropout_;
  uint64_t dropout_key_;
  bool is_packed_;
  Tensor bias_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  std::vector<int32_t> query_starts_;
  std::vector<int32_t> key_starts_;
  bool causal_;
  int64_t earlier_keys_ = -1;
  int64_t later_keys_ = -1;
  double scale_;
};

Tensor state(const Tensor& like, at::IntArrayRef sizes) { return like.new_zeros(sizes, at::kUInt64); }

// A draw moves the default generator on, so a caller that does not seed it cannot replay the mask.
uint64_t draw_dropout_key(const Arguments& arguments) {
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  return arguments.at("dropout_p").toDouble() > 0 ? generator.get<at::CPUGeneratorImpl>()->random64() : 0;
}

void flash_forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Arguments arguments = take_arguments(op, *stack);
  const uint64_t key = draw_dropout_key(arguments);
  const auto [output, log_sums] = Problem(arguments, true, key).forward();
  const Tensor generator_state = state(output, {2});
  *generator_state.data_ptr<uint64_t>() = key;
  torch::jit::push(*stack, output, log_sums, generator_state, state(output, {}), state(output, {0}));
}

void flash_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Arguments arguments = take_arguments(op, *stack);
  const Tensor generator_state = arguments.at("rng_state").toTensor();
  TORCH_CHECK(generator_state.numel() == 2, "rng_state's size");
  const uint64_t key = *generator_state.const_data_ptr<uint64_t>();
  for (const Tensor& gradient : Problem(arguments, true, key).backward("grad_out"))
    stack->emplace_back(gradient);
}

void efficient_forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Arguments arguments = take_arguments(op, *stack);
  const uint64_t key = draw_dropout_key(arguments);
  const auto [output, log_sums] = Problem(arguments, false, key).forward();
  const Tensor seed = output.new_full({}, static_cast<int64_t>(key), at::kLong);
  torch::jit::push(*stack, output,
                   arguments.at("compute_log_sumexp").toBool() ? log_sums : state(output, {0}), seed,
                   seed.new_zeros({}), arguments.at("max_seqlen_q"), arguments.at("max_seqlen_k"));
}

void efficient_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Arguments arguments = take_arguments(op, *stack);
  const uint64_t key = arguments.at("philox_seed").toTensor().item<int64_t>();
  for (const Tensor& gradient : Problem(arguments, false, key).backward("grad_out_"))
    stack->emplace_back(gradient);
  stack->emplace_back(Tensor());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<flash_forward>());
  library.impl("_flash_attention_backward", torch::CppFunction::makeFromBoxedFunction<flash_backward>());
  library.impl("_efficient_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<efficient_forward>());
  library.impl("_efficient_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<efficient_backward>());
}
