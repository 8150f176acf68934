#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

Values levels() { return {nf4_tables().levels.begin(), nf4_tables().levels.end()}; }
Values scale_levels() { return {nf4_tables().scale_levels.begin(), nf4_tables().scale_levels.end()}; }

// Between each level and the next. The format rounds them to float32.
Values boundaries_of(const Values& table) {
  Values boundaries;
  for (size_t i = 1; i < table.size(); ++i) boundaries.push_back(as_float((table[i - 1] + table[i]) / 2));
  return boundaries;
}

struct Quantized {
  Values codes;
  Values scales;
};

Quantized quantize(const Values& values, int64_t run_length, const Values& table) {
  Quantized result{{}, Values(divide_up(std::ssize(values), run_length))};
  for (size_t i = 0; i < values.size(); ++i) {
    result.scales[i / run_length] = std::max(result.scales[i / run_length], std::abs(values[i]));
  }
  const Values boundaries = boundaries_of(table);
  for (size_t i = 0; i < values.size(); ++i) {
    const double unit =
        as_float(values[i] * as_float(1 / std::max(result.scales[i / run_length], as_float(1e-38))));
    result.codes.push_back(
        static_cast<double>(std::ranges::lower_bound(boundaries, unit) - boundaries.begin()));
  }
  return result;
}

std::vector<uint8_t> random_bytes(int64_t count) {
  std::vector<uint8_t> bytes;
  for (const double value : random_values(kFloat32, count, 1e4))
    bytes.push_back(static_cast<uint8_t>(std::lround(value)));
  return bytes;
}

class Nf4Test : public OpTest {
 protected:
  // Returns the codes.
  Values check_quantize(Operands& operands, const Values& input) const {
    const int64_t count = std::ssize(input);
    const Array bytes = operands.output<uint8_t>(divide_up(count, 2));
    const Array scales = operands.output(kFloat32, divide_up(count, 64));
    backend::run(Nf4Quantize{dtype, operands.input(dtype, input), operands.input(kFloat32, levels()), bytes,
                             scales, count});

    Values codes;
    for (const std::byte byte : bytes.bytes()) {
      codes.insert(codes.end(), {static_cast<double>(byte >> 4), static_cast<double>(byte & std::byte{15})});
    }
    Quantized expected = quantize(input, 64, levels());
    if (count % 2 == 1) expected.codes.push_back(7);  // a spare half byte stands for zero
    expect_identical("codes", codes, expected.codes);
    expect_identical("scales", scales.values(), expected.scales);
    return codes;
  }

  void check_expand(Operands& operands, int64_t count, const Nf4Scales& stored, const Values& scales) const {
    const std::vector<uint8_t> bytes = random_bytes(divide_up(count, 2));
    const Values table = levels();
    const Array output = operands.output(dtype, count);
    backend::run(
        Nf4Expand{dtype, operands.input(bytes), operands.input(kFloat32, table), stored, output, count});

    Values expected;
    for (int64_t i = 0; i < count; ++i) {
      const int code = i % 2 == 0 ? bytes[i / 2] / 16 : bytes[i / 2] % 16;
      expected.push_back(rounded(dtype, as_float(table[code] * scales[i / 64])));
    }
    expect_identical("output", output.values(), expected);
  }
};
INSTANTIATE_TEST_SUITE_P(, Nf4Test, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(Nf4Test, Quantize) {
  for_each_count([&](Operands& operands, int64_t count) {
    Values input = random_rows(dtype, divide_up(count, 64), 64);
    input.resize(count);
    check_quantize(operands, input);
  });
}

TEST_P(Nf4Test, QuantizeBlocksOfZeros) {
  Values input = random_values(dtype, 64);
  input.resize(64 + 64 + 6, 0.0);
  input[70] = -0.0;
  Operands operands;
  const Values codes = check_quantize(operands, input);
  EXPECT_EQ(std::count(codes.begin() + 64, codes.end(), 7), 70);
}

TEST_P(Nf4Test, QuantizeTinyAndHugeBlocks) {
  Operands operands;
  check_quantize(operands, random_values(dtype, 128, dtype == DType::kFloat16 ? 1e-6 : 1e-39));
  check_quantize(operands, random_values(dtype, 128, dtype == DType::kFloat16 ? 1e4 : 5e37));
}

TEST_P(Nf4Test, ExpandWithExactScales) {
  for_each_count([&](Operands& operands, int64_t count) {
    const Values scales = random_rows(kFloat32, divide_up(count, 64), 1);
    check_expand(operands, count, {.exact = operands.input(kFloat32, scales)}, scales);
  });
}

TEST_P(Nf4Test, ExpandWithQuantizedScales) {
  for_each_count([&](Operands& operands, int64_t count) {
    constexpr float kOffset = 0.7F;
    const Values table = scale_levels();
    const std::vector<uint8_t> codes = random_bytes(divide_up(count, 64));
    const Values group_scales = random_values(kFloat32, divide_up(std::ssize(codes), 256));
    Values scales;
    for (size_t block = 0; block < codes.size(); ++block) {
      scales.push_back(as_float(as_float(table[codes[block]] * group_scales[block / 256]) + kOffset));
    }
    const Nf4Scales stored{nullptr, operands.input(codes), operands.input(kFloat32, group_scales),
                           operands.input(kFloat32, table), kOffset};
    check_expand(operands, count, stored, scales);
  });
}

class Nf4Float32Test : public Nf4Test {
 protected:
  // Returns the codes.
  static Values check_quantize_scales(Operands& operands, const Values& scales, float offset) {
    const int64_t blocks = std::ssize(scales);
    const Array bytes = operands.output<uint8_t>(blocks);
    const Array group_scales = operands.output(kFloat32, divide_up(blocks, 256));
    backend::run(Nf4QuantizeScales{operands.input(kFloat32, scales), operands.input(kFloat32, scale_levels()),
                                   bytes, group_scales, blocks, offset});

    Values centred;
    for (const double scale : scales) centred.push_back(as_float(scale - offset));
    Values codes;
    for (const std::byte byte : bytes.bytes()) codes.push_back(static_cast<double>(byte));
    const Quantized expected = quantize(centred, 256, scale_levels());
    expect_identical("scale_codes", codes, expected.codes);
    expect_identical("group_scales", group_scales.values(), expected.scales);
    return codes;
  }

  // Gives `codes_of` each boundary, and then the next float32 above each. The final 1 is the scale.
  static void expect_ties_go_down(const Values& table, const std::function<Values(const Values&)>& codes_of) {
    Values input = boundaries_of(table);
    input.push_back(1);
    const Values on = codes_of(input);
    for (double& value : input) value = std::nextafter(static_cast<float>(value), 1.0F);
    const Values above = codes_of(input);
    for (size_t level = 0; level + 1 < table.size(); ++level) {
      EXPECT_EQ(on[level], level);
      EXPECT_EQ(above[level], level + 1);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Nf4Float32Test, testing::ValuesIn(float32_only()), setting_name);

TEST_P(Nf4Float32Test, TiesGoDown) {
  Operands operands;
  expect_ties_go_down(levels(), [&](const Values& input) { return check_quantize(operands, input); });
  expect_ties_go_down(scale_levels(),
                      [&](const Values& input) { return check_quantize_scales(operands, input, 0); });
}

TEST_P(Nf4Float32Test, QuantizeScales) {
  for_each_count([&](Operands& operands, int64_t blocks) {
    // Far from zero, so that an idle thread's 0 - offset would win the maximum.
    Values scales = random_rows(kFloat32, divide_up(blocks, 256), 256, 0.1);
    scales.resize(blocks);
    for (double& scale : scales) scale = as_float(scale + 2);
    check_quantize_scales(operands, scales, 2);
  });
}

TEST_P(Nf4Float32Test, EqualScalesGetTheCodeOfZero) {
  Operands operands;
  const Values table = scale_levels();
  for (const double code : check_quantize_scales(operands, Values(300, 0.25), 0.25F)) {
    ASSERT_EQ(table[static_cast<int>(code)], 0);
  }
}

}  // namespace
}  // namespace ringtune
