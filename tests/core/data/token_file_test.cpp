#include "core/data/store/token_file.h"

#include <fcntl.h>

#include <array>
#include <utility>

#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

// A row of one sequence, and a row of two.
Path write_sample(const TemporaryFolder& folder) {
  const std::vector<TokenId> three{1, 2, 9};
  const std::vector<TokenId> two{4, 5};
  const std::vector<uint8_t> flags{0, 1, 1};
  Path path = folder.path() / "sample.tokens";
  TokenFileWriter writer(path);
  writer.add_row({.sequences = {{three, flags}}});
  writer.add_row({.sequences = {{three, flags}, {two, std::span(flags).first(2)}},
                  .label = 0,
                  .prompt_tokens = 2,
                  .carried = "kept",
                  .repeated_tokens = 1});
  writer.finish({.notes = {{2, 7, "a note"}}, .labels = {{{1, 3, "spam"}, 5}}, .eos_id = 9});
  return path;
}

TEST(TokenFile, HoldsRowsOfSeveralSequencesAndNotes) {
  const TemporaryFolder folder;
  TokenFile file = TokenFile::open(write_sample(folder), 10).value_or(TokenFile());
  const Dataset dataset = std::exchange(file.dataset, Dataset());
  ASSERT_EQ(dataset.size(), 2);
  EXPECT_EQ(dataset.longest_row(), 5);
  EXPECT_EQ(dataset.total_tokens(), 8);
  const Row row = dataset.row(1);
  EXPECT_EQ(row.index, 1);
  ASSERT_EQ(row.sequences.size(), 2);
  EXPECT_THAT(row.sequences[0].ids, ElementsAre(1, 2, 9));
  EXPECT_THAT(row.sequences[1].ids, ElementsAre(4, 5));
  EXPECT_THAT(row.sequences[1].trained, ElementsAre(0, 1));
  EXPECT_THAT(row, FieldsAre(1, testing::_, 0, 0, 2, "kept", 1, false));
  EXPECT_THAT(file.summary, FieldsAre(ElementsAre(FieldsAre(2, 7, "a note")),
                                      ElementsAre(FieldsAre(FieldsAre(1, 3, "spam"), 5, -1)), 9, 0, 0,
                                      FieldsAre(PromptStyle::Form::kPlain, "")));
}

TEST(Dataset, ASubsetKeepsIndicesAndOutlivesTheWhole) {
  const TemporaryFolder folder;
  const Dataset part = TokenFile::open(write_sample(folder), 10)
                           .value_or(TokenFile())
                           .dataset.subset(std::array<int64_t, 3>{1, 0, 0});
  ASSERT_EQ(part.size(), 3);
  EXPECT_EQ(part.total_tokens(), 11);
  EXPECT_EQ(part.row(0).index, 1);
  EXPECT_EQ(part.row(0).carried, "kept");
  const Dataset short_rows = part.subset(std::array<int64_t, 1>{2});
  EXPECT_EQ(short_rows.longest_row(), 3);
  EXPECT_EQ(short_rows.row(0).index, 0);
}

TEST(TokenFile, RefusesIdsOutsideTheTable) {
  const TemporaryFolder folder;
  EXPECT_FALSE(TokenFile::open(write_sample(folder), 9));
}

TEST(TokenFile, RefusesEveryCutAndEveryChangedByte) {
  const TemporaryFolder folder;
  const std::string sound = read_file(write_sample(folder));
  const auto opens = [&](const std::string& bytes) {
    const Path path = folder.path() / "damaged";
    File(path, O_WRONLY | O_CREAT | O_TRUNC).write(bytes);
    return TokenFile::open(path, 10).has_value();
  };
  ASSERT_TRUE(opens(sound));
  EXPECT_FALSE(opens(std::string(sound.size(), '\0')));
  for (size_t i = 0; i < sound.size(); ++i) {
    std::string changed = sound;
    ++changed[i];
    EXPECT_FALSE(opens(changed)) << i;
    EXPECT_FALSE(opens(sound.substr(0, i))) << i;
  }
}

}  // namespace
}  // namespace ringtune
