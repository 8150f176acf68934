#include <vector>

#include "core/support/environment.h"
#include "core/text/tokenizer.h"
#include "core/text/utf8.h"
#include "tests/fuzz/fuzzing.h"

// The input goes through each of the tokenizers that tests/fuzz/run.py has written.
void ringtune::fuzz(std::string_view input) {
  static const std::vector<Tokenizer> tokenizers = [] {
    std::vector<Tokenizer> all;
    for (const Path& file : std::filesystem::directory_iterator(environment("FUZZ_TOKENIZERS").value_or("")))
      all.emplace_back(file);
    return all;
  }();
  for (const Tokenizer& tokenizer : tokenizers) {
    // The input's bytes serve as ids too, since decoding must cope with any order of them.
    const std::vector<TokenId> any_ids(input.begin(), input.end());
    require(text::is_utf8(tokenizer.decode(any_ids)));
    if (text::is_utf8(input)) require(text::is_utf8(tokenizer.decode(tokenizer.encode(input, true))));
  }
}
