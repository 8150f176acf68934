#include "core/text/piece.h"

#include <algorithm>

#include "core/text/utf8.h"

namespace ringtune::text {

Piece Piece::slice(TextRange range) const {
  return {text.substr(range.begin, range.end - range.begin),
          std::clamp(from_first_character, range.begin, range.end) - range.begin};
}

void Piece::prepend(std::string_view prefix) {
  if (text.empty()) return;
  text.insert(0, prefix);
  if (from_first_character > 0) from_first_character += prefix.size();
}

void Piece::replace(const Pattern& pattern, std::string_view content) {
  if (text.empty()) return;
  Piece result;
  size_t copied = 0;
  const auto copy_up_to = [&](size_t end) {
    if (copied < from_first_character) {
      result.from_first_character = result.text.size() + std::min(end, from_first_character) - copied;
    }
    result.text.append(text, copied, end - copied);
  };
  for (const TextRange& match : pattern(text)) {
    copy_up_to(match.begin);
    result.text += content;
    // A replacement stems from the last character that it replaces.
    if (from_first_character > 0 && match.end <= from_first_character) {
      result.from_first_character = result.text.size();
    }
    copied = match.end;
  }
  copy_up_to(text.size());
  *this = std::move(result);
}

void Piece::transform(const std::function<std::string(std::string_view)>& convert) {
  if (from_first_character == 0) {
    text = convert(text);
    return;
  }
  const std::string first = convert(text.substr(0, from_first_character));
  text = convert(text);
  if (first.empty() || text.empty()) {
    from_first_character = 0;
    return;
  }
  // Later marks may have been composed with it or sorted into it. From there on, the text stems from them.
  size_t kept = character_size(text.front());
  while (kept < text.size() && first.starts_with(text.substr(0, kept + character_size(text[kept])))) {
    kept += character_size(text[kept]);
  }
  from_first_character = kept;
}

}  // namespace ringtune::text
