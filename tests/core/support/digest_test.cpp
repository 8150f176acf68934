#include "core/support/digest.h"

#include <gtest/gtest.h>

namespace ringtune {
namespace {

TEST(Crc32, PiecesGiveTheStandardsCheckValue) {
  const auto digits = std::as_bytes(std::span(std::string_view("123456789")));
  EXPECT_EQ(crc32_of(digits.subspan(4), crc32_of(digits.first(4), 0)), 0xCBF43926U);
}

}  // namespace
}  // namespace ringtune
