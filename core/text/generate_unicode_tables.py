"""Writes unicode_tables.cpp by asking the installed `tokenizers` package about every code point.

Run it when the tests' sweeps show that a new release of that package has moved to another Unicode version.
"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import normalizers, pre_tokenizers

EVERY_CHARACTER = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
CATEGORIES = {"L": "ultmo", "M": "nce", "N": "dlo", "P": "cdseifo", "S": "mcko", "Z": "slp", "C": "cfon"}
OTHER_PROPERTIES = ["Digit", "Space", "Word", "Han"]
LAST_SORTING_MARK = "\u0345"

SOURCE = """\
// Written by generate_unicode_tables.py from tokenizers {version}. Do not edit.
#include "core/text/unicode_tables.h"

#include <array>

namespace ringtune::text {{

// clang-format off
std::span<const PropertyTable> property_tables() {{
  static constexpr auto kTables = std::to_array<PropertyTable>({{
{properties}
  }});
  return kTables;
}}

{tables}
// clang-format on

}}  // namespace ringtune::text
"""


def with_property(name: str) -> str:
    remove_others = normalizers.Replace(tokenizers.Regex(rf"[^\p{{{name}}}]+"), "")
    return str(remove_others.normalize_str(EVERY_CHARACTER))


def numeric() -> str:
    runs = pre_tokenizers.Digits(individual_digits=False).pre_tokenize_str(EVERY_CHARACTER)
    return "".join(run for run, _ in runs[1::2])


def normalizable() -> set[str]:
    """Characters that decompose, are part of a composition, or are reordered as combining marks."""
    canonical, compatible = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
    found: set[str] = set()
    for character in EVERY_CHARACTER:
        if compatible(LAST_SORTING_MARK + character) != LAST_SORTING_MARK + character:
            found.update(character, canonical(character))
    return found


def bert_changes(step: str) -> dict[str, str]:
    steps = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    normalize = normalizers.BertNormalizer(**steps | {step: True}).normalize_str
    return {character: found for character in EVERY_CHARACTER if (found := normalize(character)) != character}


def bert_punctuation() -> list[str]:
    words = pre_tokenizers.BertPreTokenizer().pre_tokenize_str("a".join(EVERY_CHARACTER))
    return [word for word, _ in words if len(word) == 1 and word != "a"]


def lowercase_literal() -> str:
    changes = bert_changes("lowercase")
    return wrapped(
        ":".join(f"{ord(character):X}" for character in upper + lower) for upper, lower in changes.items()
    )


def wrapped(words: Iterable[str]) -> str:
    return "\n".join(
        f'      "{line} "' for line in textwrap.wrap(" ".join(words), 98, break_on_hyphens=False)
    )


def string_literal(characters: Iterable[str]) -> str:
    ranges: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    return wrapped(f"{first:X}" if first == last else f"{first:X}-{last:X}" for first, last in ranges)


def main() -> None:
    names = [major + minor for major, minors in CATEGORIES.items() for minor in minors] + OTHER_PROPERTIES
    tables = {
        "numeric": string_literal(numeric()),
        "normalizable": string_literal(normalizable()),
        "bert_control": string_literal(key for key, found in bert_changes("clean_text").items() if not found),
        "bert_chinese": string_literal(bert_changes("handle_chinese_chars")),
        "bert_accent": string_literal(
            key for key, found in bert_changes("strip_accents").items() if not found
        ),
        "bert_punctuation": string_literal(bert_punctuation()),
        "lowercase": lowercase_literal(),
    }
    source = SOURCE.format(
        version=tokenizers.__version__,
        properties="\n".join(f'    {{"{name}",\n{string_literal(with_property(name))}}},' for name in names),
        tables="\n\n".join(
            f"std::string_view {name}_table() {{\n  return\n{table};\n}}" for name, table in tables.items()
        ),
    )
    Path(__file__).with_name("unicode_tables.cpp").write_text(source, encoding="ascii")


if __name__ == "__main__":
    main()
