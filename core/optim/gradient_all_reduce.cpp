#include "core/optim/gradient_all_reduce.h"

#include "core/support/units.h"

namespace ringtune {

int64_t GradientAllReduce::bytes(const Parameters& parameters, AllReduceDtype dtype, int ranks) {
  if (dtype == AllReduceDtype::kFloat32 || ranks == 1) return 0;
  return std::min(2 * parameters.length(), 64 * kMiB);
}

GradientAllReduce::GradientAllReduce(Device& device, Communicator& ranks, const Parameters& parameters,
                                     AllReduceDtype dtype)
    : ranks_(ranks),
      parameters_(parameters),
      rounded_(device.empty({bytes(parameters, dtype, ranks.size()) / 2}, at::kBFloat16)) {}

void GradientAllReduce::operator()() const {
  if (rounded_.numel() == 0 && !parameters_.is_sharded()) {
    sum(parameters_.gradients_and_loss());
    return;
  }
  if (rounded_.numel() == 0) {
    const Tensor gradients = parameters_.gradients();
    ranks_.reduce_scatter({gradients.data_ptr<float>(), static_cast<size_t>(gradients.numel())});
  } else {
    sum_in_bfloat16();
  }
  sum(parameters_.loss_sum());
}

void GradientAllReduce::sum_in_bfloat16() const {
  for (const Tensor& piece : parameters_.gradients().split(rounded_.numel())) {
    const Tensor rounded = rounded_.narrow(0, 0, piece.numel()).copy_(piece);
    ranks_.all_reduce_bfloat16(
        {static_cast<uint16_t*>(rounded.data_ptr()), static_cast<size_t>(rounded.numel())});
    piece.copy_(rounded);
  }
}

void GradientAllReduce::sum(const Tensor& values) const {
  ranks_.all_reduce({values.data_ptr<float>(), static_cast<size_t>(values.numel())});
}

}  // namespace ringtune
