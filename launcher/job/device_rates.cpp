#include "launcher/job/device_rates.h"

#include <fmt/core.h>

#include <chrono>

namespace ringtune {
namespace {

// Float32 products do not take the tensor cores.
constexpr double kFloat32Slowness = 12;
// A buffer large enough to time the memory would not fit every plan, so its rate is taken from the products'.
constexpr double kFlopsPerByte = 200;

double measure_flops(const Compute& compute) {
  using Clock = std::chrono::steady_clock;
  Device& device = compute.device;
  const int64_t side = device.traits().is_gpu ? 2048 : 768;
  const int products = device.traits().is_gpu ? 8 : 1;
  const Tensor operand = compute.empty({side, side});
  const Tensor result = compute.empty({side, side});
  device.run(FillUniform{compute.dtype, operand.data_ptr(), side, side, /*key=*/0, /*bound=*/1});

  // The first round loads the kernel, and others may be disturbed, so the fastest counts.
  std::chrono::duration<double> fastest = std::chrono::hours(1);
  for (int round = 0; round < 4; ++round) {
    const Clock::time_point start = Clock::now();
    for (int product = 0; product < products; ++product) device.multiply(result, operand, operand.t(), {});
    device.synchronize();
    fastest = std::min<std::chrono::duration<double>>(fastest, Clock::now() - start);
  }
  return static_cast<double>(2 * side * side * side * products) / fastest.count();
}

}  // namespace

Rates rates_of(const Card& card, DType dtype) {
  return {card.rates.flops / (dtype == DType::kFloat32 ? kFloat32Slowness : 1), card.rates.bytes,
          card.rates.host_bytes};
}

Rates rates_of(const Compute& compute) {
  for (const Card& card : kCards) {
    if (compute.device.traits().name.ends_with(fmt::format("({})", card.driver_name)))
      return rates_of(card, compute.dtype);
  }
  const double flops = measure_flops(compute);
  return {flops, flops * (compute.dtype == DType::kFloat32 ? kFloat32Slowness : 1) / kFlopsPerByte};
}

}  // namespace ringtune
