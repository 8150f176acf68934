// adamw_8bit_probe cpu|stand_in COUNT STEPS RATE WEIGHT_DECAY: reads COUNT float32 parameters from standard
// input, then the gradients of each step. Writes the levels, then the raw parameters and state after each
// step.
#include <iostream>
#include <string>
#include <vector>

#include "kernels/ops/ops.h"
#include "tests/kernels/probe_output.h"

namespace ringtune {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;

void read_into(std::vector<float>& values) {
  std::cin.read(reinterpret_cast<char*>(values.data()), std::ssize(values) * size_of(DType::kFloat32));
}

void probe(bool on_cpu, int64_t count, int steps, double rate, double weight_decay) {
  std::vector<float> parameters(count);
  std::vector<float> gradients(count);
  std::vector<uint8_t> first_codes(count);
  std::vector<uint8_t> second_codes(count);
  std::vector<float> first_scales(divide_up(count, kAdamWBlock));
  std::vector<float> second_scales(first_scales.size());
  const float norm = 1;
  read_into(parameters);
  write_all(adamw_levels());
  for (int number = 1; number <= steps; ++number) {
    read_into(gradients);
    const AdamWStep step{static_cast<float>(1 - rate * weight_decay),
                         static_cast<float>(rate / (1 - std::pow(kBeta1, number))),
                         static_cast<float>(std::sqrt(1 - std::pow(kBeta2, number))), 1};
    const AdamW common{
        parameters.data(), gradients.data(), nullptr, nullptr, nullptr, DType::kFloat32, &step, &norm, count,
        1 - kBeta1,        1 - kBeta2,       1e-8F,   0};
    const AdamW8Bit op{common,
                       first_codes.data(),
                       second_codes.data(),
                       first_scales.data(),
                       second_scales.data(),
                       adamw_levels().data()};
    on_cpu ? cpu::run(op) : cuda::run(op, nullptr);
    write_all(parameters, first_scales, second_scales, first_codes, second_codes);
  }
}

}  // namespace
}  // namespace ringtune

int main(int count, char** words) {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() != 5) {
    std::cerr << "usage: adamw_8bit_probe cpu|stand_in COUNT STEPS RATE WEIGHT_DECAY\n";
    return 2;
  }
  ringtune::probe(arguments[0] == "cpu", std::stoll(arguments[1]), std::stoi(arguments[2]),
                  std::stod(arguments[3]), std::stod(arguments[4]));
  return std::cin && std::cout.flush() ? 0 : 1;
}
