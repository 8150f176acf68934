#include "core/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "core/support/words.h"
#include "core/text/character_set.h"
#include "core/text/unicode_tables.h"
#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_decomposed(std::vector<int32_t>& codes, char32_t code, UnicodeForm form) {
  const bool compatible = form == UnicodeForm::kNfkc || form == UnicodeForm::kNfkd;
  const auto options =
      static_cast<utf8proc_option_t>(compatible ? UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT : UTF8PROC_DECOMPOSE);
  std::array<int32_t, 18> parts{};  // Unicode promises that no decomposition is longer
  const auto count =
      utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), options, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own sort is quadratic in a run of marks.
void sort_marks(std::vector<int32_t>& codes) {
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end =
        std::find_if(begin, codes.end(), [](int32_t code) { return combining_class(code) == 0; });
    if (!std::ranges::is_sorted(begin, end, {}, combining_class)) {
      std::multimap<int, int32_t> sorted;  // marks of one class keep their order
      for (auto mark = begin; mark != end; ++mark) sorted.emplace(combining_class(*mark), *mark);
      for (const auto& [rank, mark] : sorted) *begin++ = mark;
    }
    begin = end == codes.end() ? end : end + 1;
  }
}

// Moves the decomposed `codes` to the end of `text`.
void flush(std::vector<int32_t>& codes, UnicodeForm form, std::string& text) {
  if (codes.size() > 1) {
    sort_marks(codes);
    if (form == UnicodeForm::kNfc || form == UnicodeForm::kNfkc) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    }
  }
  for (const int32_t code : codes) append_character(text, code);
  codes.clear();
}

// utf8proc sees only characters that `tokenizers` normalises too. Unicode never changes how those behave,
// so the result is the same with any later utf8proc.
std::string in_form(std::string_view text, UnicodeForm form) {
  if (std::ranges::all_of(text, [](char byte) { return character_size(byte) == 1; }))
    return std::string(text);
  static const CharacterSet normalizable(normalizable_table());
  std::string result;
  std::vector<int32_t> pending;
  for (size_t at = 0; at < text.size(); at += character_size(text[at])) {
    const std::string_view character = character_at(text, at);
    const char32_t code = code_of(character);
    if (normalizable.contains(code)) {
      append_decomposed(pending, code, form);
    } else {
      flush(pending, form, result);
      result += character;
    }
  }
  flush(pending, form, result);
  return result;
}

// Calls append(result, the character, its code) for each character.
std::string rewritten(std::string_view text, const auto& append) {
  std::string result;
  for (size_t at = 0; at < text.size(); at += character_size(text[at]))
    append(result, character_at(text, at), code_of(character_at(text, at)));
  return result;
}

std::string lowercased(std::string_view text) {
  static const std::map<char32_t, std::string> lower = [] {
    std::map<char32_t, std::string> all;
    for (const std::string& entry : split_words(lowercase_table())) {
      std::istringstream codes(entry);
      uint32_t upper = 0;
      codes >> std::hex >> upper;
      for (uint32_t code = 0; codes.ignore() >> code;) append_character(all[upper], code);
    }
    return all;
  }();
  return rewritten(text, [](std::string& result, std::string_view character, char32_t code) {
    const auto found = lower.find(code);
    result += found == lower.end() ? character : found->second;
  });
}

std::string as_bert_has_it(std::string_view text, const BertNormalization& steps) {
  static const CharacterSet controls(bert_control_table());
  static const CharacterSet chinese(bert_chinese_table());
  static const CharacterSet accents(bert_accent_table());
  std::string result = rewritten(text, [&](std::string& cleaned, std::string_view character, char32_t code) {
    if (steps.cleans_text && controls.contains(code)) return;
    const std::string_view margin = steps.spaces_chinese && chinese.contains(code) ? " " : "";
    cleaned.append(margin).append(steps.cleans_text && is_white_space(code) ? " " : character).append(margin);
  });
  if (steps.strips_accents) {
    result = rewritten(in_form(result, UnicodeForm::kNfd),
                       [](std::string& bare, std::string_view character, char32_t code) {
                         if (!accents.contains(code)) bare += character;
                       });
  }
  return steps.lowercases ? lowercased(result) : result;
}

}  // namespace

Normalizer bert_normalizer(BertNormalization steps) {
  return [steps](Piece& piece) {
    piece.transform([&](std::string_view text) { return as_bert_has_it(text, steps); });
  };
}

Normalizer precompiled_normalizer(CharacterMap map) {
  return [map = std::move(map)](Piece& piece) {
    piece.transform([&](std::string_view text) { return map.apply(text); });
  };
}

Normalizer strip_normalizer(bool left, bool right) {
  return [left, right](Piece& piece) {
    const std::string_view text = piece.text;
    TextRange kept{0, text.size()};
    while (left && kept.begin < kept.end && is_white_space(code_of(character_at(text, kept.begin))))
      kept.begin += character_size(text[kept.begin]);
    while (right && kept.begin < kept.end && is_white_space(code_of(character_before(text, kept.end))))
      kept.end -= character_before(text, kept.end).size();
    piece = piece.slice(kept);
  };
}

Normalizer unicode_normalizer(UnicodeForm form) {
  return [form](Piece& piece) {
    piece.transform([form](std::string_view text) { return in_form(text, form); });
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](Piece& piece) { piece.prepend(prefix); };
}

Normalizer replace_normalizer(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece& piece) {
    piece.replace(pattern, content);
  };
}

Normalizer normalizer_sequence(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](Piece& piece) {
    for (const Normalizer& step : steps) step(piece);
  };
}

}  // namespace ringtune::text
