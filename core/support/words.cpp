#include "core/support/words.h"

#include <algorithm>
#include <sstream>

namespace ringtune {

Words split_words(std::string_view list) {
  std::istringstream stream{std::string(list)};
  Words words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

bool is_among(std::string_view word, std::string_view list) {
  return std::ranges::count(split_words(list), word) > 0;
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace ringtune
