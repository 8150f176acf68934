#include "core/layers/delta_rule.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

namespace ringtune {
namespace {

// Each sequence is padded to whole chunks. All first chunks come first, then all second ones, and so on, each
// time from the longest sequence down. So those that go on are always the leading ones.
class Chunks {
 public:
  Chunks(Device& device, std::span<const int64_t> lengths)
      : size_(std::ranges::max(lengths) == 1 ? 1 : kDeltaChunk), order_(lengths.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](int64_t i) { return std::pair(-lengths[i], i); });
    std::vector<int64_t> starts(lengths.size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), int64_t{0});
    std::vector<int64_t> places(starts.back() + lengths.back());
    for (int64_t first = 0; first < lengths[order_.front()]; first += size_) {
      int64_t& active = sequences_by_step_.emplace_back();
      for (; active < std::ssize(order_) && lengths[order_[active]] > first; ++active) {
        const int64_t sequence = order_[active];
        std::ranges::iota_view place(count_ * size_,
                                     count_ * size_ + std::min(size_, lengths[sequence] - first));
        std::ranges::copy(place, places.begin() + starts[sequence] + first);
        ++count_;
      }
    }
    places_ = device.upload<int64_t>(places);
  }

  const std::vector<int64_t>& order() const { return order_; }
  const std::vector<int64_t>& sequences_by_step() const { return sequences_by_step_; }

  // From [tokens, heads, width] to float32 [chunks, heads, chunk size, width]. The padding is zeros.
  Tensor split(const Tensor& tokens) const {
    const Tensor padded =
        tokens.new_zeros({count_ * size_, tokens.size(1), tokens.size(2)}).index_copy_(0, places_, tokens);
    return padded.unflatten(0, {count_, size_})
        .transpose(1, 2)
        .to(at::kFloat, false, false, at::MemoryFormat::Contiguous)
        .contiguous();
  }
  Tensor join(const Tensor& chunks, at::ScalarType type) const {
    return chunks.transpose(1, 2)
        .to(type, false, false, at::MemoryFormat::Contiguous)
        .flatten(0, 1)
        .index_select(0, places_);
  }

 private:
  int64_t size_;
  int64_t count_ = 0;
  std::vector<int64_t> order_;
  std::vector<int64_t> sequences_by_step_;
  Tensor places_;
};

Tensor with_length(const Tensor& heads, double length) {
  return heads.mul(heads.square().sum(-1, /*keepdim=*/true).add(1e-6).rsqrt().mul(length));
}

// The inverse of 1 + the part below the diagonal, for a batch of matrices. Blocks along the diagonal double
// in size: a power series would take as few products, but its terms overflow when keys are alike.
Tensor invert_unit_lower(const Tensor& matrices) {
  const Tensor lower = detached(matrices);
  const int64_t size = lower.size(1);
  const Tensor index = at::arange(size, lower.options().dtype(at::kLong));
  const Tensor differing_bits = index.unsqueeze(1).bitwise_xor(index).tril_();
  const auto between_blocks = [&](int64_t block) {
    return lower.mul(differing_bits.floor_divide(block).eq(1));
  };
  Tensor inverse = at::eye(size, lower.options()).sub(between_blocks(1));
  for (int64_t block = 2; block < size; block *= 2)
    inverse = inverse.baddbmm(inverse.bmm(between_blocks(block)), inverse, 1, -1);
  return with_backward({matrices}, {inverse}, /*has_parameters=*/false, [=](const Tensors& gradients) {
    return Tensors{inverse.mT().bmm(gradients[0]).bmm(inverse.mT()).tril_(-1).neg_()};
  })[0];
}

// What can be found for all chunks at once. Each is [chunks * value heads, ...].
struct ChunkTerms {
  Tensor fresh;      // what the tokens would write, were the state at the chunk's start 0
  Tensor recall;     // times that state, it is what they write the less
  Tensor query;      // decayed since the chunk's start
  Tensor key;        // decayed until its end
  Tensor attention;  // of each query to what the chunk's own tokens write
  Tensor decay;      // over the whole chunk
};

// In between, tensors are [chunks, key heads, value heads for each, tokens, ...].
ChunkTerms terms_of(const Chunks& chunks, const DeltaRuleInputs& inputs) {
  const auto by_key_head = [&](const Tensor& tokens) {
    return chunks.split(tokens).unflatten(1, {inputs.key.size(1), -1});
  };
  const Tensor query = with_length(by_key_head(inputs.query), 1 / std::sqrt(inputs.key.size(2)));
  const Tensor key = with_length(by_key_head(inputs.key), 1);
  const Tensor beta = by_key_head(inputs.beta.unsqueeze(2));
  const Tensor elapsed = by_key_head(inputs.log_decay.unsqueeze(2)).cumsum(3);
  const Tensor whole = elapsed.narrow(3, -1, 1);
  const Tensor from_start = elapsed.exp();
  const int64_t size = key.size(3);
  const Tensor between = elapsed.sub(elapsed.mT()).add(key.new_full({size, size}, -INFINITY).triu_(1)).exp();

  const Tensor overlaps = key.matmul(key.mT()).mul(between).mul(beta);
  const Tensor solver = invert_unit_lower(overlaps.flatten(0, 2)).view_as(overlaps).mul(beta.mT());
  const Tensor recall = solver.mul(from_start.mT()).flatten(2, 3).matmul(key.squeeze(2));
  return {.fresh = solver.matmul(by_key_head(inputs.value)).flatten(0, 2),
          .recall = recall.view({-1, size, key.size(4)}),
          .query = query.mul(from_start).flatten(0, 2),
          .key = key.mul(whole.sub(elapsed).exp()).flatten(0, 2),
          .attention = query.matmul(key.mT()).mul(between).flatten(0, 2),
          .decay = whole.exp().flatten(0, 2)};
}

}  // namespace

DeltaRuleResult gated_delta_rule(Device& device, const DeltaRuleInputs& inputs,
                                 std::span<const int64_t> lengths, bool gives_states) {
  const Chunks chunks(device, lengths);
  const ChunkTerms terms = terms_of(chunks, inputs);
  const int64_t heads = inputs.value.size(1);
  std::vector<int64_t> counts = chunks.sequences_by_step();
  for (int64_t& count : counts) count *= heads;
  const Tensors fresh = terms.fresh.split_with_sizes(counts);
  const Tensors recall = terms.recall.split_with_sizes(counts);
  const Tensors query = terms.query.split_with_sizes(counts);
  const Tensors key = terms.key.split_with_sizes(counts);
  const Tensors decay = terms.decay.split_with_sizes(counts);

  const Tensor order = gives_states ? device.upload<int64_t>(chunks.order()) : Tensor();
  Tensor state = inputs.states.defined()
                     ? inputs.states.index_select(0, order).flatten(0, 1)
                     : terms.fresh.new_zeros({counts.front(), inputs.key.size(2), inputs.value.size(2)});
  const Tensor last_states = gives_states ? state : Tensor();
  Tensors written;
  Tensors read;
  for (size_t step = 0; step < counts.size(); ++step) {
    if (counts[step] < state.size(0)) state = state.narrow(0, 0, counts[step]);
    read.push_back(query[step].bmm(state));
    written.push_back(fresh[step].baddbmm(recall[step], state, 1, -1));
    state = state.mul(decay[step]).baddbmm_(key[step].mT(), written.back());
    if (gives_states) last_states.narrow(0, 0, counts[step]).copy_(state);
  }
  const Tensor output = at::cat(std::exchange(read, {})).baddbmm_(terms.attention, at::cat(written));
  DeltaRuleResult result{chunks.join(output.unflatten(0, {-1, heads}), inputs.value.scalar_type())};
  if (gives_states) {
    const Tensor sorted = last_states.unflatten(0, {-1, heads});
    result.states = sorted.new_empty(sorted.sizes()).index_copy_(0, order, sorted);
  }
  return result;
}

}  // namespace ringtune
