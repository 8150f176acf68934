#include "core/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "core/text/utf8.h"

namespace ringtune::chat {
namespace {

using text::character_at;
using text::code_of;

bool ends_line(char32_t code) {
  return (code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_space(char32_t code) {
  return ends_line(code) || code == '\t' || code == 0x1F ||
         utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_ZS;
}

std::vector<std::string_view> words_of(std::string_view text, int64_t most) {
  std::vector<std::string_view> words;
  for (text = stripped(text, Side::kLeft); !text.empty(); text = stripped(text, Side::kLeft)) {
    size_t end = std::ssize(words) == most ? text.size() : 0;
    while (end < text.size() && !is_space(code_of(character_at(text, end))))
      end += text::character_size(text[end]);
    words.push_back(text.substr(0, end));
    text.remove_prefix(end);
  }
  return words;
}

}  // namespace

std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  for (size_t at = 0; at < text.size(); at += characters.back().size())
    characters.push_back(character_at(text, at));
  return characters;
}

size_t find_text(std::string_view text, std::string_view wanted, size_t from) {
  if (wanted.empty()) return from;
  if (from >= text.size()) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::string_view stripped(std::string_view text, Side side, std::optional<std::string_view> characters) {
  std::vector<std::string_view> sorted = characters_of(characters.value_or(""));
  std::ranges::sort(sorted);
  const auto goes = [&](std::string_view character) {
    return characters ? std::ranges::binary_search(sorted, character) : is_space(code_of(character));
  };
  while (side != Side::kRight && !text.empty() && goes(character_at(text, 0)))
    text.remove_prefix(text::character_size(text.front()));
  while (side != Side::kLeft && !text.empty() && goes(text::character_before(text, text.size())))
    text.remove_suffix(text::character_before(text, text.size()).size());
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    int64_t most) {
  if (!separator) return words_of(text, most);
  if (separator->empty()) fault("the separator is empty");
  std::vector<std::string_view> parts;
  while (std::ssize(parts) != most) {
    const size_t at = find_text(text, *separator);
    if (at == std::string_view::npos) break;
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + separator->size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = character_at(text, at);
    const size_t next = at + (text.substr(at).starts_with("\r\n") ? 2 : character.size());
    if (ends_line(code_of(character))) {
      lines.push_back(text.substr(start, at - start));
      start = next;
    }
    at = next;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

std::string replaced(std::string_view text, std::string_view old, std::string_view replacement, int64_t most,
                     Budget& budget) {
  std::string result;
  size_t copied = 0;
  for (size_t at = find_text(text, old); at != std::string_view::npos && most != 0;
       most -= most > 0 ? 1 : 0) {
    result.append(text.substr(copied, at - copied)).append(replacement);
    budget.spend(1);
    budget.check_size(result.size());
    copied = at + old.size();
    if (copied == text.size()) break;
    at = old.empty() ? at + text::character_size(text[at]) : find_text(text, old, copied);
  }
  return result.append(text.substr(copied));
}

std::string in_case(std::string_view text, LetterCase letter_case) {
  std::string result;
  for (const std::string_view character : characters_of(text)) {
    const auto code = static_cast<int32_t>(code_of(character));
    const bool is_upper = letter_case == LetterCase::kUpper;
    if (!is_upper && (letter_case == LetterCase::kLower || !result.empty())) {
      text::append_character(result, utf8proc_tolower(code));
    } else if (character == "ß") {
      result += is_upper ? "SS" : "Ss";
    } else {
      text::append_character(result, is_upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
    }
  }
  return result;
}

bool is_printable(char32_t code) {
  // The separators and the control characters come last among the categories.
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

}  // namespace ringtune::chat
