#include "kernels/tiled_attention.h"

#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>

#include <cmath>
#include <numeric>
#include <utility>

// Short sequences are padded into batches, so that they share each operator call. Long ones go alone, a tile
// of queries at a time. The query heads of one key head count as more rows of the same product:
//   queries  [sequences * key_heads, positions * repeats, head_size]
//   keys     [sequences * key_heads, positions, head_size]
namespace ringtune {
namespace {

using at::Tensor;

// Finite, because a padding query may have every key hidden.
constexpr float kHidden = -1e30F;

int64_t length_of(const SequenceOffsets& offsets, size_t sequence) {
  return offsets.host[sequence + 1] - offsets.host[sequence];
}

// Sequences of like length, within the limits that tiled_attention_bytes relies on.
std::vector<std::vector<size_t>> plan_batches(const AttentionCall& call) {
  std::vector<size_t> order(call.keys->host.size() - 1);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(length_of(*call.keys, i), i); });

  std::vector<std::vector<size_t>> batches;
  int64_t most_queries = 0;
  int64_t tokens = 0;
  for (const size_t sequence : order) {
    const int64_t queries = length_of(*call.queries, sequence);
    const int64_t keys = length_of(*call.keys, sequence);
    most_queries = std::max(most_queries, queries);
    tokens += queries + keys;
    const int64_t count = batches.empty() ? 1 : std::ssize(batches.back()) + 1;
    const int64_t padded = count * (most_queries + keys);
    const int64_t per_head = std::max(padded * call.query.size(2), count * most_queries * keys);
    if (batches.empty() || padded > 2 * tokens || per_head * call.query.size(1) > kAttentionTileElements) {
      batches.emplace_back();
      most_queries = queries;
      tokens = queries + keys;
    }
    batches.back().push_back(sequence);
  }
  return batches;
}

// Padding is written to one token past the end, which `trim` then takes off.
Tensor with_spare_token(const Tensor& like) {
  return like.new_empty({like.size(0) + 1, like.size(1), like.size(2)});
}
Tensor trim(const Tensor& packed) {
  return packed.resize_({packed.size(0) - 1, packed.size(1), packed.size(2)});
}

// Moves a batch's queries, or its keys, between the packed layout and the padded one.
class Padding {
 public:
  Padding(Device& device, const SequenceOffsets& offsets, const std::vector<size_t>& sequences,
          int64_t key_heads)
      : sequences_(std::ssize(sequences)), key_heads_(key_heads), spare_(offsets.host.back()) {
    for (const size_t sequence : sequences) length_ = std::max(length_, length_of(offsets, sequence));
    const Tensor host = device.pinned({sequences_ * length_}, at::kLong);
    auto* next = host.data_ptr<int64_t>();
    for (const size_t sequence : sequences) {
      const int64_t length = length_of(offsets, sequence);
      for (int64_t i = 0; i < length_; ++i) *next++ = i < length ? offsets.host[sequence] + i : spare_;
      is_ragged_ |= length < length_;
    }
    targets_ = device.upload(host);
    sources_ = targets_.clamp_max(spare_ - 1);
  }

  int64_t length() const { return length_; }
  bool is_ragged() const { return is_ragged_; }
  // [sequences, 1, positions, 1]
  Tensor is_padding() const { return targets_.eq(spare_).view({sequences_, 1, length_, 1}); }
  // [sequences, key_heads, positions, the rest]
  Tensor by_position(const Tensor& padded) const {
    return padded.view({sequences_, key_heads_, length_, -1});
  }
  // One value for each token, as [sequences, 1, positions, 1].
  Tensor select(const Tensor& values) const {
    return values.index_select(0, sources_).view({sequences_, 1, length_, 1});
  }

  // The padding repeats a real token.
  Tensor pad(const Tensor& packed) const {
    Tensor padded = packed.new_empty(
        {sequences_ * key_heads_, length_ * packed.size(1) / key_heads_, packed.size(2)}, at::kFloat);
    by_position(padded).copy_(
        packed.index_select(0, sources_).view({sequences_, length_, key_heads_, -1}).transpose(1, 2));
    return padded;
  }

  void unpad(const Tensor& padded, const Tensor& packed) const {
    const Tensor tokens = packed.new_empty({sequences_ * length_, packed.size(1), packed.size(2)});
    tokens.view({sequences_, length_, key_heads_, -1}).copy_(by_position(padded).transpose(1, 2));
    packed.index_copy_(0, targets_, tokens);
  }

 private:
  int64_t sequences_;
  int64_t key_heads_;
  int64_t spare_;
  int64_t length_ = 0;
  bool is_ragged_ = false;
  Tensor targets_;
  Tensor sources_;
};

// Some queries, and the keys that any of them sees.
struct Tile {
  int64_t first_query;
  int64_t end_query;
  int64_t first_key;
  int64_t end_key;
};

class Batch {
 public:
  Batch(Device& device, const AttentionCall& call, const std::vector<size_t>& sequences)
      : device_(device),
        call_(call),
        repeats_(call.query.size(1) / call.key.size(1)),
        scale_(call.scale),
        queries_(device, *call.queries, sequences, call.key.size(1)),
        keys_(device, *call.keys, sequences, call.key.size(1)),
        query_(queries_.pad(call.query).mul_(scale_)),
        key_(keys_.pad(call.key)),
        value_(keys_.pad(call.value)),
        dropout_keys_(has_dropout() ? make_dropout_keys() : Tensor()) {}

  void forward(const Tensor& output) const {
    const Tensor mixed = query_.new_empty(query_.sizes());
    for (const Tile& tile : tiles()) {
      const Tensor weights = probabilities(scores_of(tile), tile);
      query_rows(mixed, tile).copy_(drop(weights, weights, tile).bmm(key_rows(value_, tile)));
    }
    queries_.unpad(mixed, output);
  }

  void backward(const Tensor& grad_output, const AttentionGradients& gradients) const {
    // Each tile's queries' gradient replaces its output's.
    const Tensor gradient = queries_.pad(grad_output);
    if (queries_.is_ragged()) queries_.by_position(gradient).masked_fill_(queries_.is_padding(), 0);
    const Tensor grad_key = key_.new_zeros(key_.sizes());
    const Tensor grad_value = value_.new_zeros(value_.sizes());
    for (const Tile& tile : tiles()) {
      const Tensor own = query_rows(gradient, tile);
      Tensor scores = scores_of(tile);
      const Tensor slopes =
          call_.soft_cap > 0 ? scores.div(call_.soft_cap).square_().neg_().add_(1) : Tensor();
      const Tensor weights = probabilities(std::exchange(scores, {}), tile);
      key_rows(grad_value, tile)
          .baddbmm_(drop(weights, has_dropout() ? weights.new_empty(weights.sizes()) : weights, tile).mT(),
                    own);
      const Tensor grad_weights = own.bmm(key_rows(value_, tile).mT());
      const Tensor grad_scores =
          at::_softmax_backward_data(drop(grad_weights, grad_weights, tile), weights, 2, at::kFloat);
      if (gradients.bias.defined()) {
        gradients.bias.index_add_(1, bias_columns(tile),
                                  by_head(grad_scores).sum(0).reshape({call_.bias.size(0), -1}));
      }
      if (slopes.defined()) grad_scores.mul_(slopes);
      key_rows(grad_key, tile).baddbmm_(grad_scores.mT(), query_rows(query_, tile));
      own.copy_(grad_scores.bmm(key_rows(key_, tile)));
    }
    queries_.unpad(gradient.mul_(scale_), gradients.query);
    keys_.unpad(grad_key, gradients.key);
    keys_.unpad(grad_value, gradients.value);
  }

 private:
  bool has_dropout() const { return call_.dropout.probability > 0; }

  std::vector<Tile> tiles() const {
    const int64_t per_query = query_.size(0) * repeats_ * keys_.length();
    const int64_t step = std::max(kFewestTileQueries, kAttentionTileElements / per_query);
    // Dropout numbers a tile's keys from 0, so with it none is left out at the start.
    const bool skips_keys = call_.window > 0 && !has_dropout();
    std::vector<Tile> all;
    for (int64_t first = 0; first < queries_.length(); first += step) {
      const int64_t end = std::min(first + step, queries_.length());
      const int64_t end_of_window =
          call_.window > 0 ? std::min(end + call_.window - 1, keys_.length()) : keys_.length();
      all.push_back({first, end, skips_keys ? std::max<int64_t>(first + 1 - call_.window, 0) : 0,
                     call_.causal ? end : end_of_window});
    }
    return all;
  }

  Tensor query_rows(const Tensor& padded, const Tile& tile) const {
    return padded.slice(1, tile.first_query * repeats_, tile.end_query * repeats_);
  }
  static Tensor key_rows(const Tensor& padded, const Tile& tile) {
    return padded.slice(1, tile.first_key, tile.end_key);
  }

  Tensor scores_of(const Tile& tile) const {
    Tensor scores = query_rows(query_, tile).bmm(key_rows(key_, tile).mT());
    if (call_.soft_cap > 0) scores.div_(call_.soft_cap).tanh_().mul_(call_.soft_cap);
    return scores;
  }

  // [sequences, key_heads, repeats, queries, keys]
  Tensor by_head(const Tensor& scores) const {
    return scores.unflatten(1, {-1, repeats_}).unflatten(0, {-1, call_.key.size(1)}).transpose(2, 3);
  }

  // For each query and key.
  Tensor bias_columns(const Tile& tile) const {
    const auto options = query_.options().dtype(at::kLong);
    const int64_t reach = position_bias(call_.bias).reach;
    return at::arange(tile.first_key + reach, tile.end_key + reach, options)
        .sub(at::arange(tile.first_query, tile.end_query, options).unsqueeze(1))
        .clamp_(0, 2 * reach)
        .view(-1);
  }

  Tensor probabilities(const Tensor& scores, const Tile& tile) const {
    if (call_.bias.defined()) {
      const Tensor all = by_head(scores);
      all.add_(call_.bias.index_select(1, bias_columns(tile)).view(all.sizes().slice(1)));
    }
    if (call_.causal || call_.window > 0)
      scores.unflatten(1, {-1, repeats_}).add_(mask_of(tile).unsqueeze(1));
    // A causal mask hides the padding too.
    if (!call_.causal && keys_.is_ragged()) {
      scores.unflatten(0, {-1, call_.key.size(1)})
          .add_(keys_.is_padding().slice(2, tile.first_key, tile.end_key).mT().to(at::kFloat), kHidden);
    }
    return scores.softmax(2);
  }

  Tensor mask_of(const Tile& tile) const {
    const auto hidden = [&] {
      return query_.new_full({tile.end_query - tile.first_query, tile.end_key - tile.first_key}, kHidden);
    };
    const int64_t own_key = tile.first_query - tile.first_key;
    Tensor mask = hidden().triu_(own_key + (call_.causal ? 1 : call_.window));
    if (call_.window > 0) mask.add_(hidden().tril_(own_key - call_.window));
    return mask;
  }

  // One for each query and head, as [sequences, key_heads, positions, repeats].
  Tensor make_dropout_keys() const {
    const auto options = call_.query.options().dtype(at::kLong);
    const Tensor tokens =
        at::from_blob(const_cast<uint64_t*>(call_.dropout.token_keys), {call_.query.size(0)}, options);
    const Tensor heads = at::arange(call_.query.size(1), options).mul_(kAttentionHeadKeyStep);
    return queries_.select(tokens).bitwise_xor(heads.view({1, -1, 1, repeats_}));
  }

  // Without dropout, `output` must be `input`.
  Tensor drop(const Tensor& input, const Tensor& output, const Tile& tile) const {
    if (!has_dropout()) return output;
    const Tensor keys = dropout_keys_.slice(2, tile.first_query, tile.end_query).contiguous();
    device_.run(Dropout{.dtype = DType::kFloat32,
                        .input = input.const_data_ptr(),
                        .output = output.data_ptr(),
                        .token_keys = static_cast<const uint64_t*>(keys.const_data_ptr()),
                        .tokens = keys.numel(),
                        .width = input.size(2),
                        .module_key = call_.dropout.module_key,
                        .probability = call_.dropout.probability,
                        .add_to_output = false});
    return output;
  }

  Device& device_;
  const AttentionCall& call_;
  int64_t repeats_;
  double scale_;
  Padding queries_;
  Padding keys_;
  Tensor query_;  // scaled
  Tensor key_;
  Tensor value_;
  Tensor dropout_keys_;
};

}  // namespace

Tensor tiled_forward(Device& device, const AttentionCall& call) {
  const Tensor output = with_spare_token(call.query);
  for (const auto& sequences : plan_batches(call)) Batch(device, call, sequences).forward(output);
  return trim(output);
}

AttentionGradients tiled_backward(Device& device, const AttentionCall& call, const Tensor& grad_output) {
  const AttentionGradients gradients{
      with_spare_token(call.query), with_spare_token(call.key), with_spare_token(call.value),
      call.needs_bias_gradient ? call.bias.new_zeros(call.bias.sizes()) : Tensor()};
  for (const auto& sequences : plan_batches(call))
    Batch(device, call, sequences).backward(grad_output, gradients);
  return {trim(gradients.query), trim(gradients.key), trim(gradients.value), gradients.bias};
}

}  // namespace ringtune
