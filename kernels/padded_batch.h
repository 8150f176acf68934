#pragma once

#include "kernels/attention.h"

namespace ringtune {

// Moves heads between the packed layout and [sequences, length, heads, head_size], where the padding is
// zeros.
class PaddedBatch {
 public:
  PaddedBatch(Device& device, const SequenceOffsets& offsets);

  int64_t length() const { return length_; }
  at::Tensor pad(const at::Tensor& packed) const;
  at::Tensor unpad(const at::Tensor& padded) const;
  // What to add to the scores of these padded queries, so that they see none of this batch's padding.
  std::optional<at::Tensor> bias_for(const at::Tensor& queries) const;

 private:
  int64_t sequences_;
  int64_t length_;
  at::Tensor places_;  // of the tokens; undefined if all sequences have one length
};

}  // namespace ringtune
