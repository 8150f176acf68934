#include "kernels/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include <cmath>
#include <mutex>

#include "kernels/cpu/block_attention.h"
#include "kernels/multiply_tiles.h"
#include "kernels/padded_batch.h"
#include "kernels/tiled_attention.h"

// These LibTorch operators are private, and their signatures change between releases. No other file calls
// them.
namespace ringtune {
namespace {

constexpr double kNoDropout = 0;

bool is_windowed(const AttentionCall& call) { return call.window > 0 && call.keys->longest > call.window; }

bool has_fewer_queries(const AttentionCall& call) {
  return call.causal && call.query.size(0) < call.key.size(0);
}

bool alters_scores(const AttentionCall& call) { return call.soft_cap > 0 || call.bias.defined(); }

std::optional<int64_t> if_windowed(const AttentionCall& call, int64_t value) {
  return is_windowed(call) ? std::optional(value) : std::nullopt;
}

cpu::PackedHeads heads_of(const at::Tensor& packed) {
  return {packed.data_ptr<float>(), packed.stride(0), packed.stride(1)};
}

cpu::BlockAttention in_blocks(const AttentionCall& call, const AttentionResult& result) {
  return {.query = heads_of(call.query),
          .key = heads_of(call.key),
          .value = heads_of(call.value),
          .output = heads_of(result.output),
          .log_sum_exp = result.saved[0].data_ptr<float>(),
          .query_offsets = call.queries->host,
          .key_offsets = call.keys->host,
          .heads = call.query.size(1),
          .key_heads = call.key.size(1),
          .head_size = call.query.size(2),
          .scale = call.scale,
          .causal = call.causal,
          .window = is_windowed(call) ? call.window : 0,
          .soft_cap = call.soft_cap,
          .bias = position_bias(call.bias),
          .dropout = call.dropout,
          .multiply = multiply_tiles};
}

AttentionResult blocks_forward(const AttentionCall& call) {
  AttentionResult result{call.query.new_empty(call.query.sizes()),
                         {call.query.new_empty(call.query.sizes().slice(0, 2))}};
  cpu::attend(in_blocks(call, result));
  return result;
}

AttentionGradients empty_gradients(const AttentionCall& call) {
  return {call.query.new_empty(call.query.sizes()), call.key.new_empty(call.key.sizes()),
          call.value.new_empty(call.value.sizes())};
}

AttentionGradients blocks_backward(const AttentionCall& call, const AttentionResult& result,
                                   const at::Tensor& grad_output) {
  AttentionGradients gradients = empty_gradients(call);
  // The kernel passes over keys that lie before every query's window.
  if (has_fewer_queries(call) && is_windowed(call)) {
    gradients.key.zero_();
    gradients.value.zero_();
  }
  // Each sequence has its own sums, so that threads do not share any.
  const at::Tensor sums =
      call.needs_bias_gradient
          ? call.bias.new_zeros({std::ssize(call.queries->host) - 1, call.bias.size(0), call.bias.size(1)})
          : at::Tensor();
  cpu::attend_backward(in_blocks(call, result),
                       {heads_of(grad_output), heads_of(gradients.query), heads_of(gradients.key),
                        heads_of(gradients.value), sums.defined() ? sums.data_ptr<float>() : nullptr});
  if (sums.defined()) gradients.bias = sums.sum(0);
  return gradients;
}

// LibTorch's CPU kernel takes no offsets, so it gets each sequence alone, as [1, heads, length, head_size].
at::Tensor sequence_of(const at::Tensor& packed, const SequenceOffsets& offsets, size_t index) {
  return packed.slice(0, offsets.host[index], offsets.host[index + 1]).unsqueeze(0).transpose(1, 2);
}

AttentionResult cpu_forward(const AttentionCall& call) {
  AttentionResult result{call.query.new_empty(call.query.sizes()), {}};
  for (size_t i = 0; i + 1 < call.queries->host.size(); ++i) {
    const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
        sequence_of(call.query, *call.queries, i), sequence_of(call.key, *call.keys, i),
        sequence_of(call.value, *call.keys, i), kNoDropout, call.causal, /*attn_mask=*/std::nullopt,
        call.scale);
    sequence_of(result.output, *call.queries, i).copy_(output);
    result.saved.push_back(log_sum_exp);
  }
  return result;
}

AttentionGradients cpu_backward(const AttentionCall& call, const AttentionResult& result,
                                const at::Tensor& grad_output) {
  AttentionGradients gradients = empty_gradients(call);
  for (size_t i = 0; i < result.saved.size(); ++i) {
    const auto [query, key, value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        sequence_of(grad_output, *call.queries, i), sequence_of(call.query, *call.queries, i),
        sequence_of(call.key, *call.keys, i), sequence_of(call.value, *call.keys, i),
        sequence_of(result.output, *call.queries, i), result.saved[i], kNoDropout, call.causal,
        /*attn_mask=*/std::nullopt, call.scale);
    sequence_of(gradients.query, *call.queries, i).copy_(query);
    sequence_of(gradients.key, *call.keys, i).copy_(key);
    sequence_of(gradients.value, *call.keys, i).copy_(value);
  }
  return gradients;
}

// Both GPU kernels want heads that are a multiple of 8 wide. Zeros change no score.
at::Tensor padded(const at::Tensor& heads) {
  const int64_t missing = (8 - heads.size(-1) % 8) % 8;
  return missing == 0 ? heads : at::constant_pad_nd(heads, {0, missing});
}

at::Tensor unpadded(const at::Tensor& heads, const AttentionCall& call) {
  return heads.narrow(-1, 0, call.query.size(2)).contiguous();
}

// Both GPU kernels draw from the device's default generator, and hand the state on to their backward pass.
// Seeding also rewinds the generator.
void seed_dropout(const AttentionCall& call) {
  at::Generator generator = at::globalContext().defaultGenerator(call.query.device());
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(call.dropout_seed);
}

// Flash attention's window counts the keys on either side of a query's own.
std::optional<int64_t> later_keys(const AttentionCall& call) {
  return if_windowed(call, call.causal ? 0 : call.window - 1);
}

AttentionResult flash_forward(const AttentionCall& call) {
  if (call.dropout.probability > 0) seed_dropout(call);
  const auto [output, log_sum_exp, rng_state, unused, debug_mask] = at::_flash_attention_forward(
      padded(call.query), padded(call.key), padded(call.value), call.queries->device, call.keys->device,
      call.queries->longest, call.keys->longest, call.dropout.probability, call.causal,
      /*return_debug_mask=*/false, call.scale, if_windowed(call, call.window - 1), later_keys(call));
  return {unpadded(output, call), {log_sum_exp, rng_state, unused}};
}

AttentionGradients flash_backward(const AttentionCall& call, const AttentionResult& result,
                                  const at::Tensor& grad_output) {
  const auto [query, key, value] = at::_flash_attention_backward(
      padded(grad_output), padded(call.query), padded(call.key), padded(call.value), padded(result.output),
      result.saved[0], call.queries->device, call.keys->device, call.queries->longest, call.keys->longest,
      call.dropout.probability, call.causal, result.saved[1], result.saved[2], call.scale,
      if_windowed(call, call.window - 1), later_keys(call));
  return {unpadded(query, call), unpadded(key, call), unpadded(value, call)};
}

// The queries or the keys as the efficient kernel takes them: with as many heads as the queries have, and in
// a batch of one. With dropout they are a padded batch, as in LibTorch's own use, since for packed sequences
// the kernel's two passes place their masks differently.
class EfficientSide {
 public:
  EfficientSide(Device& device, const AttentionCall& call, const SequenceOffsets& offsets)
      : call_(call), offsets_(offsets) {
    if (call.dropout.probability > 0) batch_.emplace(device, offsets);
  }

  std::optional<at::Tensor> starts() const { return batch_ ? std::nullopt : std::optional(offsets_.device); }
  int64_t longest() const { return batch_ ? batch_->length() : offsets_.longest; }
  // A causal mask hides the padding anyway.
  std::optional<at::Tensor> bias_for(const at::Tensor& queries) const {
    return batch_ && !call_.causal ? batch_->bias_for(queries) : std::nullopt;
  }

  at::Tensor to_kernel(const at::Tensor& heads) const {
    const int64_t repeats = call_.query.size(1) / heads.size(1);
    const at::Tensor packed = padded(heads.unsqueeze(2).expand({-1, -1, repeats, -1}).flatten(1, 2));
    return batch_ ? batch_->pad(packed) : packed.unsqueeze(0);
  }

  at::Tensor from_kernel(const at::Tensor& heads, const at::Tensor& like) const {
    const at::Tensor repeated = unpadded(batch_ ? batch_->unpad(heads) : heads.squeeze(0), call_);
    return repeated.size(1) == like.size(1) ? repeated : repeated.unflatten(1, {like.size(1), -1}).sum(2);
  }

 private:
  const AttentionCall& call_;
  const SequenceOffsets& offsets_;
  std::optional<PaddedBatch> batch_;
};

int64_t efficient_mask(const AttentionCall& call) { return call.causal ? 1 : 0; }

// The efficient kernel's window includes a query's own key.
AttentionResult efficient_forward(Device& device, const AttentionCall& call) {
  const EfficientSide queries(device, call, *call.queries);
  const EfficientSide keys(device, call, *call.keys);
  const at::Tensor query = queries.to_kernel(call.query);
  if (call.dropout.probability > 0) seed_dropout(call);
  const auto [output, log_sum_exp, seed, offset, longest_query, longest_key] =
      at::_efficient_attention_forward(
          query, keys.to_kernel(call.key), keys.to_kernel(call.value), keys.bias_for(query), queries.starts(),
          keys.starts(), queries.longest(), keys.longest(), call.dropout.probability, efficient_mask(call),
          /*compute_log_sumexp=*/true, call.scale, /*seqlen_k=*/std::nullopt, if_windowed(call, call.window));
  return {queries.from_kernel(output, call.query), {log_sum_exp, seed, offset}};
}

AttentionGradients efficient_backward(Device& device, const AttentionCall& call,
                                      const AttentionResult& result, const at::Tensor& grad_output) {
  const EfficientSide queries(device, call, *call.queries);
  const EfficientSide keys(device, call, *call.keys);
  const at::Tensor query = queries.to_kernel(call.query);
  const auto [grad_query, grad_key, grad_value, grad_bias] = at::_efficient_attention_backward(
      queries.to_kernel(grad_output), query, keys.to_kernel(call.key), keys.to_kernel(call.value),
      keys.bias_for(query), queries.to_kernel(result.output), queries.starts(), keys.starts(),
      queries.longest(), keys.longest(), result.saved[0], call.dropout.probability, result.saved[1],
      result.saved[2], efficient_mask(call), /*bias_requires_grad=*/false, call.scale,
      /*num_splits_key=*/std::nullopt, if_windowed(call, call.window));
  return {queries.from_kernel(grad_query, call.query), keys.from_kernel(grad_key, call.key),
          keys.from_kernel(grad_value, call.value)};
}

bool takes_tiles(const AttentionCall& call) {
  return attends_in_tiles(call.kernel, call.query.scalar_type() == at::kFloat, call.query.size(2),
                          {.has_dropout = call.dropout.probability > 0,
                           .is_windowed = is_windowed(call),
                           .is_causal = call.causal,
                           .alters_scores = alters_scores(call)});
}

// With single queries and no dropout, flash attention may take a path for decoding that has no backward pass.
bool takes_flash(const AttentionCall& call) {
  return call.kernel == AttentionKernel::kFlash &&
         suits_flash(call.query.size(2), call.dropout.probability > 0) &&
         (call.queries->longest > 1 || call.dropout.probability > 0);
}

// For a kernel whose causal mask starts at the first key: each sequence gets zeros for the queries that it
// lacks.
class FilledQueries {
 public:
  static bool are_needed(const AttentionCall& call) {
    return has_fewer_queries(call) &&
           !takes_fewer_queries(call.kernel, call.query.size(2), alters_scores(call));
  }

  FilledQueries(Device& device, const AttentionCall& call) : call_(call) {
    std::vector<int64_t> places;
    for (size_t end = 1; end < call.keys->host.size(); ++end) {
      const int64_t shift = call.keys->host[end] - call.queries->host[end];
      while (std::ssize(places) < call.queries->host[end]) places.push_back(std::ssize(places) + shift);
    }
    places_ = device.upload<int64_t>(places);
    call_.query = filled(call.query);
    call_.queries = call.keys;
  }

  const AttentionCall& call() const { return call_; }
  at::Tensor filled(const at::Tensor& heads) const {
    return heads.new_zeros({call_.key.size(0), heads.size(1), heads.size(2)}).index_copy_(0, places_, heads);
  }
  at::Tensor own_of(const at::Tensor& heads) const { return heads.index_select(0, places_); }

 private:
  AttentionCall call_;
  at::Tensor places_;
};

AttentionResult kernel_forward(Device& device, const AttentionCall& call) {
  if (call.kernel == AttentionKernel::kBlocks) return blocks_forward(call);
  if (takes_tiles(call)) return {tiled_forward(device, call), {}};
  if (call.kernel == AttentionKernel::kCpu) return cpu_forward(call);
  return takes_flash(call) ? flash_forward(call) : efficient_forward(device, call);
}

AttentionGradients kernel_backward(Device& device, const AttentionCall& call, const AttentionResult& result,
                                   const at::Tensor& grad_output) {
  if (call.kernel == AttentionKernel::kBlocks) return blocks_backward(call, result, grad_output);
  if (takes_tiles(call)) return tiled_backward(device, call, grad_output);
  if (call.kernel == AttentionKernel::kCpu) return cpu_backward(call, result, grad_output);
  return takes_flash(call) ? flash_backward(call, result, grad_output)
                           : efficient_backward(device, call, result, grad_output);
}

}  // namespace

AttentionResult attention_forward(Device& device, const AttentionCall& call) {
  if (!FilledQueries::are_needed(call)) return kernel_forward(device, call);
  const FilledQueries queries(device, call);
  const AttentionResult result = kernel_forward(device, queries.call());
  return {queries.own_of(result.output), result.saved};
}

AttentionGradients attention_backward(Device& device, const AttentionCall& call,
                                      const AttentionResult& result, const at::Tensor& grad_output) {
  if (!FilledQueries::are_needed(call)) return kernel_backward(device, call, result, grad_output);
  const FilledQueries queries(device, call);
  AttentionGradients gradients = kernel_backward(
      device, queries.call(), {queries.filled(result.output), result.saved}, queries.filled(grad_output));
  gradients.query = queries.own_of(gradients.query);
  return gradients;
}

}  // namespace ringtune
