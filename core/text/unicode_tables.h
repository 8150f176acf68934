#pragma once

#include <span>
#include <string_view>

// What the `tokenizers` library knows about characters. Its parts follow three different Unicode versions,
// and the system's libraries follow yet others, so token ids can only agree if these tables have the last
// word. A table lists hexadecimal code points and ranges in order, each followed by a space.
namespace ringtune::text {

struct PropertyTable {
  std::string_view name;  // as in \p{Lu}
  std::string_view members;
};

// The general categories, \d, \s, \w and the Han script, as regular expressions see them.
std::span<const PropertyTable> property_tables();
// What the Digits pre-tokenizer splits on.
std::string_view numeric_table();
// Characters that take part in some Unicode normal form. All others pass through unchanged.
std::string_view normalizable_table();

// What BERT's normalizer drops, puts spaces round, and strips as accents, and what its pre-tokenizer
// isolates.
std::string_view bert_control_table();
std::string_view bert_chinese_table();
std::string_view bert_accent_table();
std::string_view bert_punctuation_table();
// Its entries are a character and those of its lower case, with colons between them.
std::string_view lowercase_table();

}  // namespace ringtune::text
