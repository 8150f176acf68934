#include "core/layers/attention.h"

#include "core/layers/kv_cache.h"

namespace ringtune {
namespace {

// A shared prompt's keys and values are repeated anew in each pass, so that the copies need not be kept.
AttentionCall with_seen_keys(AttentionCall call, const PackedSequences& keys) {
  if (!keys.seen_tokens.defined()) return call;
  call.key = call.key.index_select(0, keys.seen_tokens);
  call.value = call.value.index_select(0, keys.seen_tokens);
  call.keys = &keys.seen_offsets;
  return call;
}

// No token is seen more than twice, so the order of the sums makes no difference.
Tensor sum_for_each_token(const Tensor& gradient, const Tensor& like, const PackedSequences& keys) {
  if (!keys.seen_tokens.defined()) return gradient;
  return like.new_zeros(like.sizes()).index_add_(0, keys.seen_tokens, gradient);
}

}  // namespace

Tensor Attention::operator()(const Pass& pass, const Heads& heads, const PackedSequences& keys,
                             const Tensor& bias) const {
  // An encoder runs once, so nothing looks at its own keys again.
  if (const CacheAccess& access = keys.cached;
      access.cache != nullptr && spec_.kind != AttentionSpec::Kind::kBidirectional) {
    if (heads.key.defined() && spec_.keys_of.empty())
      access.cache->store(module_, access.new_slots, {heads.key, heads.value});
    if (access.lists.defined()) return from_cache(pass.compute, heads.query, access, bias);
  }

  Device& device = pass.compute.device;
  const AttentionCall call{.kernel = pass.compute.attention,
                           .query = detached(heads.query),
                           .key = detached(heads.key),
                           .value = detached(heads.value),
                           .queries = &pass.tokens.offsets,
                           .keys = &keys.offsets,
                           .scale = spec_.scale,
                           .causal = spec_.kind == AttentionSpec::Kind::kCausal,
                           .window = spec_.window,
                           .soft_cap = spec_.soft_cap,
                           .bias = detached(bias),
                           .needs_bias_gradient = needs_gradient(bias),
                           .dropout = dropout_.mask(pass),
                           .dropout_seed = derive_key(pass.tokens.dropout_seed, module_)};
  AttentionResult result;
  device.timed("attention_forward", [&] { result = attention_forward(device, with_seen_keys(call, keys)); });

  return with_backward({heads.query, heads.key, heads.value, bias}, {result.output.flatten(1)},
                       /*has_parameters=*/false, [=, &device, &keys](const Tensors& gradients) {
                         AttentionGradients found;
                         device.timed("attention_backward", [&] {
                           found = attention_backward(device, with_seen_keys(call, keys), result,
                                                      gradients[0].view_as(result.output));
                         });
                         return Tensors{found.query, sum_for_each_token(found.key, call.key, keys),
                                        sum_for_each_token(found.value, call.value, keys), found.bias};
                       })[0];
}

Tensor Attention::from_cache(const Compute& compute, const Tensor& query, const CacheAccess& access,
                             const Tensor& bias) const {
  const KvCache::Entry& entry = access.cache->of(spec_.keys_of.empty() ? module_ : spec_.keys_of);
  const Tensor output = compute.empty(query.sizes());
  compute.device.run(CachedAttention{.dtype = compute.dtype,
                                     .query = query.const_data_ptr(),
                                     .keys = entry.keys.const_data_ptr(),
                                     .values = entry.values.const_data_ptr(),
                                     .lists = access.lists.const_data_ptr<int32_t>(),
                                     .offsets = access.list_offsets.const_data_ptr<int32_t>(),
                                     .output = output.data_ptr(),
                                     .query_stride = query.stride(0),
                                     .rows = query.size(0),
                                     .heads = query.size(1),
                                     .key_heads = entry.keys.size(1),
                                     .head_size = query.size(2),
                                     .window = spec_.window,
                                     .scale = spec_.scale,
                                     .soft_cap = spec_.soft_cap,
                                     .bias = position_bias(bias)});
  return output.flatten(1);
}

}  // namespace ringtune
