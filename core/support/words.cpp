#include "core/support/words.h"

#include <sstream>

namespace ringtune {

Words split_words(std::string_view list) {
  std::istringstream stream{std::string(list)};
  Words words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

bool is_among(std::string_view word, std::string_view list) {
  constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";
  constexpr size_t kNowhere = std::string_view::npos;
  if (word.empty() || word.find_first_of(kWhiteSpace) != kNowhere) return false;
  const auto is_space = [&](size_t index) { return kWhiteSpace.find(list[index]) != kNowhere; };
  for (size_t start = list.find(word); start != kNowhere; start = list.find(word, start + 1)) {
    const size_t end = start + word.size();
    if ((start == 0 || is_space(start - 1)) && (end == list.size() || is_space(end))) return true;
  }
  return false;
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = std::string_view::npos; text.size() < before;) {
    before = text.size();
    // Ctrl-Z ends files that DOS tools have copied.
    for (const std::string_view blank : {" ", "\t", "\n", "\f", "\x1A", "\xC2\xA0"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

}  // namespace ringtune
