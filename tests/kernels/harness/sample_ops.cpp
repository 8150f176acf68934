#include "tests/kernels/harness/sample_ops.h"

#include <gtest/gtest.h>

#include <numeric>
#include <set>

namespace ringtune {
namespace {

template <class Elements>
Bytes bytes_of(const Elements& elements) {
  const auto bytes = std::as_bytes(std::span(elements));
  return {bytes.begin(), bytes.end()};
}

void expect_every_kind(const std::vector<Op>& ops) {
  std::set<size_t> kinds;
  for (const Op& op : ops) kinds.insert(op.index());
  EXPECT_EQ(kinds.size(), std::variant_size_v<Op>) << "add the new op to sample_ops";
}

}  // namespace

std::vector<Op> sample_ops(DType dtype, const SampleShape& shape, const MakeArray& make_array) {
  const int64_t width = shape.width;
  const int64_t rows = shape.skipped_rows + shape.filled_rows;
  const int64_t count = rows * width;
  restart_random_values();

  // `each` elements for every `per` rows.
  const auto random_array = [&](bool positive, DType type, int64_t each, int64_t per) {
    Values values = random_values(type, divide_up(shape.filled_rows * each, per));
    for (double& value : values) value = positive ? std::abs(value) : value;
    return make_array(shape.skipped_rows * each / per * size_of(type), encode(type, values));
  };
  const auto numbers = [&](DType type, int64_t each, int64_t per = 1) {
    return random_array(false, type, each, per);
  };
  const auto bytes = [&](int64_t each, int64_t per) {
    Bytes content =
        encode(DType::kBfloat16, random_values(kFloat32, divide_up(shape.filled_rows * each, per)));
    content.resize(content.size() / 2);
    return make_array(shape.skipped_rows * each / per, content);
  };
  const auto labels = [&] {
    std::vector<int64_t> values(shape.filled_rows);
    for (int64_t row = 0; row < shape.filled_rows; ++row) values[row] = (row + 1) % width;
    return make_array(shape.skipped_rows * 8, bytes_of(values));
  };
  const auto fixed = [&](DType type, const Values& values) { return make_array(0, encode(type, values)); };
  const auto matrix = [&] { return numbers(dtype, width); };
  const auto floats = [&] { return numbers(kFloat32, width); };
  const auto weight = [&] { return fixed(dtype, random_values(dtype, width)); };
  const auto levels = [&] { return make_array(0, bytes_of(nf4_tables().levels)); };
  const auto scale_levels = [&] { return make_array(0, bytes_of(nf4_tables().scale_levels)); };
  const auto mask = [&] { return DropoutMask{labels(), 5, 0.3F}; };
  const auto per_row = [&] { return numbers(kFloat32, 1); };
  // Each filled row lists three slots of a small cache.
  constexpr int64_t kSlots = 5;
  const int64_t head_size = std::min<int64_t>(width, 128);
  const int64_t heads = width / head_size;
  const auto cache = [&] { return fixed(dtype, random_values(dtype, kSlots * heads * head_size)); };
  std::vector<int32_t> lists(3 * shape.filled_rows);
  for (size_t i = 0; i < lists.size(); ++i) lists[i] = static_cast<int32_t>(i % kSlots);
  std::vector<int32_t> offsets(shape.filled_rows + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = static_cast<int32_t>(3 * i);
  // Each filled row penalises one token and forbids another.
  std::vector<int32_t> list_offsets(ChooseTokens::kLists * shape.filled_rows + 1);
  for (size_t i = 0; i < list_offsets.size(); ++i) list_offsets[i] = static_cast<int32_t>(i - (i + 1) / 3);
  std::vector<int64_t> positions(shape.filled_rows);
  std::iota(positions.begin(), positions.end(), 0);
  constexpr int kRank = 2;
  const auto adapter = [&] {
    return FusedAdapters{dtype,     bytes(4 * divide_up(width, FusedAdapters::kMaskBits), 1),
                         rows,      width,
                         width,     kRank,
                         0.3F,      1,
                         {0, kRank}};
  };
  const auto of_ranks = [&](DType type) { return fixed(type, random_values(type, kRank * width)); };
  // A token is a query, a key and a value head, each as wide as a row.
  const auto normed_heads = [&] {
    const auto size = static_cast<int>(width);
    return RopeHeads{dtype,
                     numbers(kFloat32, width / 2),
                     numbers(kFloat32, width / 2),
                     weight(),
                     weight(),
                     numbers(kFloat32, 2),
                     rows,
                     1,
                     1,
                     size,
                     size,
                     1e-5F};
  };
  const std::array step{AdamWStep{0.99F, 0.1F, 0.3F, 0.5F}};

  std::vector<Op> ops{
      AdamW{floats(), floats(), floats(), random_array(true, kFloat32, width, 1), matrix(), dtype,
            make_array(0, bytes_of(step)), fixed(kFloat32, {7}), count, 0.1F, 0.001F, 1e-8F, 1},
      AdamW8Bit{{floats(), floats(), nullptr, nullptr, matrix(), dtype, make_array(0, bytes_of(step)),
                 fixed(kFloat32, {7}), count, 0.1F, 0.001F, 1e-8F, 1},
                bytes(width, 1),
                bytes(width, 1),
                random_array(true, kFloat32, width, kAdamWBlock),
                random_array(true, kFloat32, width, kAdamWBlock),
                make_array(0, bytes_of(adamw_levels()))},
      CachedAttention{dtype, matrix(), cache(), cache(), make_array(0, bytes_of(lists)),
                      make_array(shape.skipped_rows * 4, bytes_of(offsets)), matrix(), width, rows, heads,
                      heads, head_size, 0, 0.25F},
      CausalConv{dtype, matrix(), fixed(dtype, random_values(dtype, 2 * width)),
                 make_array(shape.skipped_rows * 8, bytes_of(positions)), matrix(), rows, width, 2, false},
      ChooseTokens{dtype, matrix(), floats(), make_array(0, bytes_of(lists)),
                   make_array(shape.skipped_rows * ChooseTokens::kLists * 4, bytes_of(list_offsets)), nullptr,
                   bytes(sizeof(TokenChoice), 1), width, rows, static_cast<int32_t>(width), 1, true, 1.5F},
      ColumnSum{dtype, matrix(), matrix(), per_row(), per_row(),
                fixed(kFloat32, random_values(kFloat32, width)), rows, width},
      CrossEntropy{dtype, matrix(), labels(), fixed(kFloat32, {0.3}), numbers(kFloat32, 1), rows, width,
                   width},
      ScoreTokens{dtype, matrix(), labels(), numbers(kFloat32, sizeof(TokenScore) / sizeof(float)), rows,
                  width, width},
      Dropout{dtype, matrix(), matrix(), labels(), rows, width, 5, 0.3F, true},
      // A key counts rows in steps of this constant, so the filled rows get the same values wherever they
      // lie.
      FillUniform{dtype, matrix(), rows, width, 5 - shape.skipped_rows * 0x9E3779B97F4A7C15, 0.3F},
      Fp8Quantize{dtype, matrix(), bytes(width, 1), per_row(), rows, width},
      GeluBackward{dtype, GeluForm::kErf, matrix(), mask(), matrix(), matrix(), rows, width},
      GeluBackward{dtype, GeluForm::kTanh, matrix(), {}, matrix(), matrix(), rows, width},
      GeluForward{dtype, GeluForm::kErf, matrix(), {}, matrix(), rows, width},
      GeluForward{dtype, GeluForm::kTanh, matrix(), mask(), matrix(), rows, width},
      L2Norm{floats(), make_array(0, Bytes(kL2NormParts * sizeof(double))), fixed(kFloat32, {0}), count},
      LayerNormBackward{dtype, matrix(), weight(), per_row(), per_row(), matrix(), matrix(), mask(), matrix(),
                        matrix(), rows, width},
      LayerNormForward{dtype, matrix(), matrix(), mask(), weight(), weight(), matrix(), matrix(), per_row(),
                       per_row(), rows, width, 1e-5F},
      LoraAForward{adapter(), matrix(), of_ranks(dtype), numbers(dtype, kRank), labels(), {5}},
      LoraAInputGradient{adapter(), numbers(dtype, kRank), of_ranks(dtype), matrix(), true},
      LoraAWeightGradient{
          adapter(), matrix(), numbers(dtype, kRank),
          make_array(
              shape.skipped_rows / LoraAWeightGradient::kPartTokens * kRank * width * 4,
              Bytes(divide_up(shape.filled_rows, LoraAWeightGradient::kPartTokens) * kRank * width * 4)),
          of_ranks(kFloat32)},
      Nf4Expand{dtype,
                bytes(width, 2),
                levels(),
                {.exact = numbers(kFloat32, width, kNf4BlockSize)},
                matrix(),
                count},
      Nf4Expand{dtype,
                bytes(width, 2),
                levels(),
                {nullptr, bytes(width, kNf4BlockSize),
                 numbers(kFloat32, width, kNf4BlockSize * kNf4GroupSize), scale_levels(), 0.3F},
                matrix(),
                count},
      Nf4Quantize{dtype, matrix(), levels(), bytes(width, 2), numbers(kFloat32, width, kNf4BlockSize), count},
      Nf4QuantizeScales{floats(), scale_levels(), bytes(width, 1), numbers(kFloat32, width, kNf4GroupSize),
                        count, 0.3F},
      RmsNormBackward{dtype, matrix(), weight(), numbers(kFloat32, 1), matrix(), matrix(), matrix(), rows,
                      width},
      RmsNormForward{dtype, matrix(), weight(), matrix(), numbers(kFloat32, 1), rows, width, 1e-5F, width},
      RopeBackward{normed_heads(), numbers(dtype, 3 * width), matrix(), matrix(), matrix(), true},
      RopeForward{normed_heads(), numbers(dtype, 3 * width), numbers(dtype, 2 * width), 2 * width},
      GluBackward{dtype, numbers(dtype, 2 * width), matrix(), numbers(dtype, 2 * width), rows, width},
      GluForward{dtype, numbers(dtype, 2 * width), matrix(), rows, width, width},
  };
  // The filled rows are one sequence of two chunks.
  const std::array<DeltaChunk, 2> chunks{
      {{shape.skipped_rows, 5, 0}, {shape.skipped_rows + 5, shape.filled_rows - 5, 0}}};
  const DeltaHeads delta_heads{1, std::min<int64_t>(width, 140), 1, std::min<int64_t>(width, 40)};
  const auto state = [&] { return fixed(kFloat32, Values(delta_heads.state_floats())); };
  DeltaRule rule{DeltaRule::Stage::kGradients,
                 dtype,
                 delta_heads,
                 make_array(0, bytes_of(chunks)),
                 make_array(0, bytes_of(std::array<int64_t, 2>{0, 2})),
                 rows,
                 1,
                 2,
                 numbers(dtype, delta_heads.fused_width()),
                 per_row(),
                 per_row(),
                 nullptr,
                 nullptr,
                 state(),
                 numbers(dtype, delta_heads.value_width()),
                 nullptr,
                 state(),
                 numbers(dtype, delta_heads.value_width()),
                 numbers(dtype, delta_heads.fused_width()),
                 per_row(),
                 per_row(),
                 state()};
  rule.saved = numbers(kFloat32, rule.saved_floats());
  for (const DeltaRule::Stage stage : {DeltaRule::Stage::kPrepare, DeltaRule::Stage::kScan,
                                       DeltaRule::Stage::kScanBackward, DeltaRule::Stage::kGradients}) {
    rule.stage = stage;
    if (rule.is_scan()) rule.scratch = numbers(kFloat32, rule.scratch_floats());
    ops.emplace_back(rule);
  }
  expect_every_kind(ops);
  return ops;
}

}  // namespace ringtune
