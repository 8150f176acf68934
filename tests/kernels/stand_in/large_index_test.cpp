#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "tests/kernels/harness/fixture.h"
#include "tests/kernels/harness/sample_ops.h"
#include "tests/stand_in/controls.h"

// Each op runs on a small matrix, and again with 2^33 elements of zeros before it, of which only the last
// blocks are executed. The results must be the same. Only the pages that those blocks touch take memory.
namespace ringtune {
namespace {

constexpr int64_t kWidth = 1024;
constexpr int64_t kFilledRows = 16;  // one group of NF4 scales
constexpr int64_t kSkippedRows = 0x2'0000'0000 / kWidth;
constexpr int64_t kLastBlocks = kFilledRows * kWidth / 256;

class SparseArrays {
 public:
  Array add(int64_t skipped_bytes, const Bytes& content, size_t misalignment) {
    const size_t size = misalignment + skipped_bytes + content.size();
    void* start =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mapping sparse memory");
    mappings_.emplace_back(start, [size](void* mapping) { munmap(mapping, size); });
    madvise(start, size, MADV_NOHUGEPAGE);  // only saves memory, so it may fail
    const std::span array = std::span(static_cast<std::byte*>(start), size).subspan(misalignment);
    std::ranges::copy(content, filled_.emplace_back(array.last(content.size())).begin());
    return {array, {}};
  }

  std::vector<Bytes> filled_parts() const {
    std::vector<Bytes> parts;
    parts.reserve(filled_.size());
    for (const std::span<std::byte> part : filled_) parts.emplace_back(part.begin(), part.end());
    return parts;
  }

 private:
  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<std::span<std::byte>> filled_;
};

class LargeIndexTest : public OpTest {
 protected:
  ~LargeIndexTest() override { stand_in::run_only_last_blocks(std::nullopt); }

  std::vector<Bytes> results(int64_t skipped_rows, size_t misalignment) const {
    SparseArrays arrays;
    const auto make_array = [&](int64_t skipped_bytes, const Bytes& content) {
      return arrays.add(skipped_bytes, content, misalignment);
    };
    const std::vector<Op> ops = sample_ops(dtype, {kFilledRows, kWidth, skipped_rows}, make_array);
    const std::vector<Bytes> given = arrays.filled_parts();
    for (const Op& op : ops) {
      // Their blocks each reach over the whole matrix, so they have tests of their own.
      if (std::holds_alternative<L2Norm>(op) || std::holds_alternative<ColumnSum>(op)) continue;
      // A block of LoRA's covers many rows, and is slow without tensor cores.
      const std::string_view name = std::visit([](const auto& operands) { return operands.kName; }, op);
      stand_in::run_only_last_blocks(name.starts_with("lora_a") ? 1 : kLastBlocks);
      const std::vector<Bytes> before = arrays.filled_parts();
      backend::run(op);
      EXPECT_FALSE(arrays.filled_parts() == before) << "op " << op.index() << " of Op changed nothing";
    }
    // An input may say where the rows lie, so only what has changed is compared.
    std::vector<Bytes> parts = arrays.filled_parts();
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i] == given[i]) parts[i].clear();
    }
    return parts;
  }
};
// The index arithmetic depends on the size of an element, not on which 16-bit type it is.
INSTANTIATE_TEST_SUITE_P(, LargeIndexTest,
                         testing::Values(Setting{0, DType::kFloat32}, Setting{0, DType::kBfloat16}),
                         setting_name);

TEST_P(LargeIndexTest, TheLastRowsOfAHugeMatrixMatchASmallOne) {
  for (const size_t misalignment : {0, 8}) {
    const std::vector<Bytes> small = results(0, misalignment);
    const std::vector<Bytes> huge = results(kSkippedRows, misalignment);
    for (size_t array = 0; array < small.size(); ++array) {
      EXPECT_TRUE(huge[array] == small[array]) << "array " << array << ", misaligned by " << misalignment;
    }
  }
}

TEST(LargeIndex, L2NormReachesTheLastElements) {
  stand_in::run_only_last_blocks(1);
  for (const size_t misalignment : {0, 4}) {
    // A whole number of passes of the grid, so that the last block ends on the last element.
    constexpr int64_t kCount = 0x1'0010'0000;
    SparseArrays arrays;
    const Array values = arrays.add((kCount - 2) * 4, encode(DType::kFloat32, {3, 4}), misalignment);
    std::vector<double> part_sums(kL2NormParts);
    float norm = 0;
    backend::run(L2Norm{values, part_sums.data(), &norm, kCount});
    EXPECT_EQ(norm, 5);
  }
  stand_in::run_only_last_blocks(std::nullopt);
}

TEST(LargeIndex, ColumnSumReachesTheLastElements) {
  stand_in::run_only_last_blocks(1);
  for (const size_t misalignment : {0, 4}) {
    constexpr int64_t kColumns = 0x1'0000'0010;
    SparseArrays arrays;
    const auto ending_in = [&](int64_t count, const Values& last) {
      return arrays.add((count - 2) * 4, encode(DType::kFloat32, last), misalignment);
    };
    const std::array<float, 3> inverse_deviation{1, 1, 2};
    backend::run(ColumnSum{DType::kFloat32, ending_in(3 * kColumns, {3, 4}), ending_in(3 * kColumns, {5, 6}),
                           nullptr, inverse_deviation.data(), ending_in(kColumns, {1, 2}), 3, kColumns});
    EXPECT_EQ(decode(DType::kFloat32, arrays.filled_parts().back()), (Values{31, 50}));
  }
  stand_in::run_only_last_blocks(std::nullopt);
}

TEST(LargeIndex, CachedAttentionReachesTheLastSlots) {
  for (const size_t misalignment : {0, 4}) {
    constexpr int32_t kSlot = INT32_MAX - 1;
    SparseArrays arrays;
    const auto last_slots = [&](const Values& values) {
      return arrays.add(int64_t{kSlot} * 16, encode(DType::kFloat32, values), misalignment);
    };
    const std::array<int32_t, 2> list{kSlot, kSlot + 1};
    const std::array<int32_t, 2> offsets{0, 2};
    std::vector<float> output(4);
    backend::run(CachedAttention{DType::kFloat32, arrays.add(0, encode(DType::kFloat32, {1, 0, 0, 0}), 0),
                                 last_slots({0, 0, 0, 0, 900, 0, 0, 0}), last_slots({1, 2, 3, 4, 5, 6, 7, 8}),
                                 list.data(), offsets.data(), output.data(), 4, 1, 1, 1, 4, 0, 0.5F});
    EXPECT_EQ(output, (std::vector<float>{5, 6, 7, 8}));
  }
}

TEST(LargeIndex, MoreBlocksThanAGridHoldsAreRefused) {
  // The second would be one block, if it were cut to 32 bits.
  for (const int64_t rows : {0x8000'0000L, 0x1'0000'0001L}) {
    EXPECT_THROW(backend::run(FillUniform{DType::kFloat32, nullptr, rows, 1, 0, 1}), std::runtime_error);
  }
}

}  // namespace
}  // namespace ringtune
