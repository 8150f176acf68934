#pragma once

#include <optional>
#include <string>

#include "core/data/prepare.h"

namespace ringtune {

struct Eos {
  std::string token;
  TokenId id = -1;
};

// Which token ends a row, as far as that is known without loading the tokenizer: by its text, or else by its
// id.
struct EosChoice {
  Eos named;
  std::string source;  // who named it
};

// Rejects a model that names none, unless its rows have labels and so need none.
std::optional<EosChoice> choose_eos(const DataOptions& options, const TextModel& model, RowFormat format);
// Looks up the token's id from its text, or its text from its id.
Eos resolve_eos(const EosChoice& choice, const Tokenizer& tokenizer);

}  // namespace ringtune
