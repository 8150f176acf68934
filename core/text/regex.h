#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ringtune {

// The bytes [begin, end) of a text.
struct TextRange {
  size_t begin;
  size_t end;
};

// A regular expression over UTF-8. Safe to use from several threads at once.
class Regex {
 public:
  enum class Syntax { kPython, kOniguruma };

  // Rejects a malformed pattern. The message quotes the pattern; the caller knows where it came from.
  explicit Regex(const std::string& pattern, Syntax syntax = Syntax::kPython);

  // Matches as Python's re.fullmatch does.
  bool full_match(std::string_view text) const;
  // The matches from left to right, without an empty one right after another. `text` is valid UTF-8.
  std::vector<TextRange> find_all(std::string_view text) const;

 private:
  class Program;
  std::shared_ptr<const Program> anywhere_;
  std::shared_ptr<const Program> whole_text_;
};

}  // namespace ringtune
