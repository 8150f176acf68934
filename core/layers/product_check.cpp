#include "core/layers/product_check.h"

#include <ATen/ops/arange.h>

#include "core/support/error.h"

namespace ringtune {
namespace {

// Whole numbers this small make every sum exact, even in bfloat16.
constexpr int64_t kSize = 32;

Tensor pattern(int64_t period) {
  return at::arange(kSize * kSize).remainder(period).sub(2).view({kSize, kSize});
}

void require_equal(Device& device, const Tensor& result, const Tensor& expected, std::string_view product) {
  if (device.download(result).to(at::kFloat).equal(expected)) return;
  fail("{} got {}. The device or its driver is faulty: use another.", device.traits().name, product);
}

void check_in_this_thread(const Compute& compute, std::string_view thread) {
  const Tensor left = pattern(5);
  const Tensor right = pattern(3);
  const Tensor expected = left.t().mm(right).to(at::kFloat);

  Device& device = compute.device;
  const Tensor device_left = device.upload(left.to(scalar_type_of(compute.dtype)));
  const Tensor device_right = device.upload(right.to(scalar_type_of(compute.dtype)));
  const Tensor sum = device.empty({kSize, kSize}, at::kFloat).zero_();
  device.accumulate_product(sum, device_left, device_right, 1);
  // A product with further terms goes through cuBLASLt, which has a workspace of its own. These two cancel.
  const Tensor with_terms = compute.empty({kSize, kSize});
  device.multiply(
      with_terms, device_left.t().contiguous(), device_right,
      {.addend = compute.empty({kSize, kSize}).fill_(-1), .bias = compute.empty({kSize}).fill_(1)});

  for (const Tensor& result : {device_left.t().mm(device_right), with_terms, sum}) {
    require_equal(device, result, expected,
                  fmt::format("a {} matrix product wrong in the {} thread", name_of(compute.dtype), thread));
  }
}

}  // namespace

void check_matrix_products(const Compute& compute) {
  check_in_this_thread(compute, "forward");
  const Tensor anchor = compute.empty({1}).zero_();
  const Tensor tracked =
      with_backward({}, {anchor}, /*has_parameters=*/true, [&](const Tensors& /*gradients*/) {
        check_in_this_thread(compute, "backward");
        return Tensors{};
      })[0];
  run_backward(tracked, anchor);
}

void check_fp8_product(const Compute& compute) {
  Device& device = compute.device;
  const Tensor left = pattern(5).narrow(0, 0, 5).to(at::kFloat);
  const Tensor right = pattern(3).to(at::kFloat);
  const auto scales_of = [](const Tensor& matrix) {
    return at::arange(matrix.size(0)).remainder(3).exp2().view({-1, 1});
  };
  const auto on_device = [&](const Tensor& matrix) {
    return Fp8Matrix{device.upload(matrix.to(at::kFloat8_e4m3fn)), device.upload(scales_of(matrix))};
  };
  const Tensor result = compute.empty({left.size(0), right.size(0)});
  const Tensor expected = left.mul(scales_of(left)).mm(right.mul(scales_of(right)).t());
  device.multiply_fp8(result, on_device(left), on_device(right), {});
  require_equal(device, result, expected, "an FP8 matrix product wrong");
  device.multiply_fp8(result, on_device(left), on_device(right), {.addend = result});
  require_equal(device, result, expected.mul(2), "an FP8 matrix product with an addend wrong");
}

}  // namespace ringtune
