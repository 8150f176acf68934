#pragma once

#include <string>

#include "core/data/prepare.h"

namespace ringtune {

// What suggests that the tokenizer is another model's.
struct TokenizerMisfit {
  std::string fault;    // when that is as good as certain
  std::string warning;  // when some real models look like this too
};

// `eos_id` is the EOS that rows end in.
TokenizerMisfit misfit_of(const Tokenizer& tokenizer, const TextModel& model, TokenId eos_id);

}  // namespace ringtune
