#include "kernels/device.h"

#include <ATen/ops/empty.h>

#include "kernels/op_count.h"

namespace ringtune {

at::ScalarType scalar_type_of(DType dtype) {
  if (dtype == DType::kFloat32) return at::kFloat;
  return dtype == DType::kBfloat16 ? at::kBFloat16 : at::kHalf;
}

DType dtype_of(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kBFloat16) return DType::kBfloat16;
  if (tensor.scalar_type() == at::kHalf) return DType::kFloat16;
  TORCH_CHECK(tensor.scalar_type() == at::kFloat, "no kernel takes ", tensor.scalar_type());
  return DType::kFloat32;
}

void Device::run(const Op& op) {
  op_count.fetch_add(1, std::memory_order_relaxed);
  timed(std::visit([](const auto& operands) { return operands.kName; }, op), [&] { dispatch(op); });
}

bool Device::start_from_terms(const at::Tensor& result, const ProductTerms& terms) {
  if (!terms.addend.defined()) {
    if (terms.bias.defined()) result.copy_(terms.bias);
    return terms.bias.defined();
  }
  if (terms.addend.const_data_ptr() != result.const_data_ptr()) result.copy_(terms.addend);
  if (terms.bias.defined()) result.add_(terms.bias);
  return true;
}

void Device::record_time(const char* name, std::chrono::steady_clock::time_point start) {
  if (!profile_) return;
  OpTime& time = (*profile_)[name];
  synchronize();
  time.calls += 1;
  time.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

at::Tensor Device::empty(at::IntArrayRef sizes, at::ScalarType type) const {
  return at::empty(sizes, at::TensorOptions(traits_.place).dtype(type));
}

at::Tensor Device::upload(const at::Tensor& host) {
  if (!traits_.is_gpu) return host;
  at::Tensor tensor = empty(host.sizes(), host.scalar_type());
  start_copy(tensor, host)->await_on_device();
  return tensor;
}

at::Tensor Device::download(const at::Tensor& tensor) {
  if (!traits_.is_gpu) return tensor;
  at::Tensor host = pinned(tensor.sizes(), tensor.scalar_type());
  start_copy(host, tensor)->await_on_host();
  return host;
}

}  // namespace ringtune
