// nf4_probe cpu|stand_in DTYPE COUNT OFFSET: reads COUNT raw values from standard input, and writes the raw
// result of each NF4 op to standard output, in the order at the end of this file.
#include <iostream>
#include <string>
#include <vector>

#include "kernels/ops/ops.h"
#include "tests/kernels/probe_output.h"

namespace ringtune {
namespace {

void probe(bool on_cpu, DType dtype, int64_t count, float offset) {
  const auto run = [&](const auto& op) { on_cpu ? cpu::run(op) : cuda::run(op, nullptr); };
  const auto& [levels, scale_levels] = nf4_tables();
  const int64_t blocks = divide_up(count, kNf4BlockSize);
  std::vector<char> input(count * size_of(dtype));
  std::cin.read(input.data(), std::ssize(input));

  std::vector<uint8_t> codes(divide_up(count, 2));
  std::vector<float> scales(blocks);
  run(Nf4Quantize{dtype, input.data(), levels.data(), codes.data(), scales.data(), count});
  std::vector<uint8_t> scale_codes(blocks);
  std::vector<float> group_scales(divide_up(blocks, kNf4GroupSize));
  run(Nf4QuantizeScales{scales.data(), scale_levels.data(), scale_codes.data(), group_scales.data(), blocks,
                        offset});

  const auto expand = [&](const Nf4Scales& source) {
    std::vector<char> output(input.size());
    run(Nf4Expand{dtype, codes.data(), levels.data(), source, output.data(), count});
    return output;
  };
  write_all(levels, scale_levels, codes, scales, scale_codes, group_scales, expand({.exact = scales.data()}),
            expand({nullptr, scale_codes.data(), group_scales.data(), scale_levels.data(), offset}));
}

}  // namespace
}  // namespace ringtune

int main(int count, char** words) {
  using ringtune::DType;
  const std::vector<std::string> arguments(words + 1, words + count);
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16, DType::kFloat16}) {
    if (arguments.size() != 4 || arguments[1] != name_of(dtype)) continue;
    ringtune::probe(arguments[0] == "cpu", dtype, std::stoll(arguments[2]), std::stof(arguments[3]));
    return std::cin && std::cout.flush() ? 0 : 1;
  }
  std::cerr << "usage: nf4_probe cpu|stand_in float32|bfloat16|float16 COUNT OFFSET\n";
  return 2;
}
