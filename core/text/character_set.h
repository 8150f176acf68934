#pragma once

#include <string_view>
#include <vector>

namespace ringtune::text {

// A set of code points, read from the tables of unicode_tables.h.
class CharacterSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  explicit CharacterSet(std::string_view table);
  // All properties whose names are `name`, or have it as their major category ("L" for "Lu", "Ll", ...).
  static CharacterSet of_property(std::string_view name);

  bool contains(char32_t code) const;
  // The ranges are sorted, and never adjacent.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

// Whether `\s` matches the character.
bool is_white_space(char32_t code);

}  // namespace ringtune::text
