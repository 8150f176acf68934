#include <fcntl.h>

#include <array>

#include "core/support/encoding.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/units.h"
#include "core/support/words.h"
#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

TEST(Units, FormatsSizesDurationsAndCounts) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(kMiB), "1.0 MiB");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.50 GiB");
  EXPECT_EQ(format_duration(59.6), "1m 00s");
  EXPECT_EQ(format_duration(7500), "2h 05m");
  EXPECT_EQ(count_of(1, "row"), "1 row");
  EXPECT_EQ(count_of(0, "row"), "0 rows");
}

TEST(Units, ParsesSizes) {
  EXPECT_EQ(parse_bytes("12GiB"), 12 * kGiB);
  EXPECT_EQ(parse_bytes("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("4096"), 4096);
  for (const char* bad : {"", "GiB", "-1GiB", "12 apples", "nan", "1e30"})
    EXPECT_FALSE(parse_bytes(bad)) << bad;
}

TEST(Words, OnlyAWholeWordIsAmongThem) {
  const std::string_view list = "rsplit split\nstrip";
  for (const char* word : {"rsplit", "split", "strip"}) EXPECT_TRUE(is_among(word, list)) << word;
  for (const char* word : {"", " ", "plit", "str", "rsplit split"})
    EXPECT_FALSE(is_among(word, list)) << word;
  EXPECT_FALSE(is_among("split", ""));
}

TEST(Log, MakesControlCharactersVisible) {
  EXPECT_EQ(log::printable("a\x1b[2J\r\x7f\u009b"), "a\\x1b[2J\\x0d\\x7f\\u009b");
  EXPECT_EQ(log::printable("é\u00a0\n\t"), "é\u00a0\n\t");
}

TEST(Files, AnAtomicFileAppearsOnlyWhenCommitted) {
  const TemporaryFolder folder;
  const Path path = folder.write("a", "old");
  AtomicFile(path).write("abandoned");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

  AtomicFile file(path);
  file.write("new");
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "new");
}

TEST(Files, FailuresNameThePath) {
  const TemporaryFolder folder;
  EXPECT_THAT(rejection([&] { read_file(folder.path() / "absent"); }), HasSubstr("absent: No such file"));
  std::array<std::byte, 4> buffer{};
  const File file(folder.write("short", "abc"), O_RDONLY);
  EXPECT_THAT(rejection([&] { file.read_at(1, buffer); }), HasSubstr("short is cut off at byte 3"));
}

TEST(JsonFields, ReadsTypedValues) {
  const TemporaryFolder folder;
  const JsonFields fields(folder.write("c.json",
                                       "\xEF\xBB\xBF"
                                       R"({"n": 3.0, "x": -Infinity, "s": "\" NaN", "o": {"h": 0.5}})"));
  EXPECT_EQ(fields.require<int64_t>("n"), 3);
  EXPECT_EQ(fields.get<double>("x", 7), 7);
  EXPECT_EQ(fields.require<std::string>("s"), "\" NaN");
  EXPECT_THAT(rejection([&] { fields.child("o").find<int64_t>("h"); }),
              HasSubstr("c.json, in \"o\": \"h\" is 0.5, but must be a whole number"));
  EXPECT_THAT(rejection([&] { fields.require<bool>("b"); }), HasSubstr("\"b\" is missing"));
}

TEST(JsonFields, RejectsWhatIsNoObject) {
  const TemporaryFolder folder;
  const auto fault = [&](const std::string& text) {
    return rejection([&] { read_json_object(folder.write("c.json", text)); });
  };
  EXPECT_THAT(fault("{\n\"a\": }"), AllOf(HasSubstr("c.json is not valid JSON"), HasSubstr("line 2")));
  EXPECT_THAT(fault("[]"), HasSubstr("must hold a JSON object"));
  EXPECT_THAT(fault(std::string(100'000, '[')), HasSubstr("100 levels"));
  EXPECT_THAT(fault("version https://git-lfs.github.com/spec/v1"), HasSubstr("git lfs pull"));
}

template <class Unit>
std::string saved_as(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const uint32_t unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Unit) - 1 - i : i)));
    }
  }
  return bytes;
}

std::string decoded(const std::string& bytes, const std::string& encoding = "UTF-8") {
  const TemporaryFolder folder;
  LineReader reader(EncodedFile{folder.write("t.txt", bytes), encoding}, 1'000'000);
  std::string text;
  for (std::string line; reader.next(line);) text += line;
  return text;
}

TEST(Encoding, ReadsTheEncodingThatIsNamed) {
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(decoded(saved_as(u"\uFEFF語é\r\n😀"s, big_endian), "UTF-16"), "語é\n😀");
    EXPECT_EQ(decoded(saved_as(U"aé\n😀"s, big_endian), big_endian ? "UTF-32BE" : "UTF-32LE"), "aé\n😀");
  }
  EXPECT_EQ(decoded("plain\n\x93\xE9 \x80\x94", "cp1252"), "plain\n“é €”");
  EXPECT_EQ(decoded("ab", "cp1258"), "ab");  // which holds a letter back, in case an accent follows
}

TEST(Encoding, UnifiesLineEndsAndDropsMarks) {
  EXPECT_EQ(decoded("\uFEFFa\r\nb\r\r\uFEFFc\u2028\u0085d\uFEFF\n"), "a\nb\n\nc\u2028\u0085d\uFEFF\n");
  EXPECT_EQ(decoded(""), "");
}

TEST(Encoding, CharactersAndLineEndsMayStraddleBlocks) {
  for (size_t shift = 1; shift <= 6; ++shift) {
    const std::string start(65536 - shift, 'a');
    EXPECT_EQ(decoded(start + "😀\r\nb"), start + "😀\nb");
    const size_t units = 32768 - shift;
    EXPECT_EQ(decoded(saved_as(std::u16string(units, u'a') + u"😀\r\nb", false), "UTF-16LE"),
              std::string(units, 'a') + "😀\nb");
  }
}

TEST(Encoding, RejectsAllElseByLine) {
  const auto fault = [](const std::string& bytes, const char* encoding = "UTF-8") {
    return rejection([&] { decoded(bytes, encoding); });
  };
  EXPECT_THAT(fault("é\r\nx\xE9\n"), AllOf(HasSubstr("t.txt:2: the line is not UTF-8: it has the byte 0xE9"),
                                           HasSubstr("Set encoding")));
  EXPECT_THAT(fault("a\n\x81", "cp1252"), HasSubstr("t.txt:2: the line is not cp1252"));
  for (const std::string illegal : {"\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"})
    EXPECT_THAT(fault("é" + illegal), HasSubstr("t.txt:1: the line is not UTF-8"));
  EXPECT_THAT(fault("abc\n" + saved_as(u"def"s, false)), HasSubstr("t.txt:2: the line holds a zero byte"));
  EXPECT_THAT(fault(saved_as(u"a\nb"s, false) + "c", "UTF-16LE"),
              HasSubstr("t.txt:2: the line is not UTF-16LE"));
  const TemporaryFolder folder;
  EXPECT_THAT(rejection([&] { read_text_file(folder.write("t.yaml", "\xE9")); }),
              HasSubstr("Save the file as UTF-8"));
}

TEST(Encoding, BoundsTheLengthOfALine) {
  const TemporaryFolder folder;
  LineReader reader(folder.write("t.txt", "1234\n12345\n"), 4);
  std::string line;
  EXPECT_TRUE(reader.next(line));
  EXPECT_THAT(rejection([&] { reader.next(line); }), HasSubstr("t.txt:2: the line is longer than 4 B"));
}

}  // namespace
}  // namespace ringtune
