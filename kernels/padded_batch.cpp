#include "kernels/padded_batch.h"

#include <cmath>
#include <numeric>

namespace ringtune {

PaddedBatch::PaddedBatch(Device& device, const SequenceOffsets& offsets)
    : sequences_(std::ssize(offsets.host) - 1), length_(offsets.longest) {
  if (sequences_ * length_ == offsets.host.back()) return;
  // The kernel wants each row of the bias aligned.
  length_ = aligned_for_products(length_);
  std::vector<int64_t> places(offsets.host.back());
  for (int64_t sequence = 0; sequence < sequences_; ++sequence)
    std::iota(places.begin() + offsets.host[sequence], places.begin() + offsets.host[sequence + 1],
              sequence * length_);
  places_ = device.upload<int64_t>(places);
}

at::Tensor PaddedBatch::pad(const at::Tensor& packed) const {
  const at::Tensor rows = places_.defined()
                              ? packed.new_zeros({sequences_ * length_, packed.size(1), packed.size(2)})
                                    .index_copy_(0, places_, packed)
                              : packed;
  return rows.unflatten(0, {sequences_, length_});
}

at::Tensor PaddedBatch::unpad(const at::Tensor& padded) const {
  const at::Tensor rows = padded.flatten(0, 1);
  return places_.defined() ? rows.index_select(0, places_) : rows;
}

std::optional<at::Tensor> PaddedBatch::bias_for(const at::Tensor& queries) const {
  if (!places_.defined()) return std::nullopt;
  return queries.new_full({sequences_ * length_}, -INFINITY)
      .index_fill_(0, places_, 0)
      .view({sequences_, 1, 1, length_})
      .expand({-1, queries.size(2), queries.size(1), -1});
}

}  // namespace ringtune
