#pragma once

#include <functional>
#include <string>

#include "core/text/character_map.h"
#include "core/text/piece.h"

namespace ringtune::text {

using Normalizer = std::function<void(Piece&)>;

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

struct BertNormalization {
  bool cleans_text;
  bool spaces_chinese;
  bool strips_accents;
  bool lowercases;
};

Normalizer bert_normalizer(BertNormalization steps);
Normalizer precompiled_normalizer(CharacterMap map);
Normalizer strip_normalizer(bool left, bool right);
Normalizer unicode_normalizer(UnicodeForm form);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string content);
Normalizer normalizer_sequence(std::vector<Normalizer> steps);

}  // namespace ringtune::text
