#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/data/read/records.h"
#include "core/support/encoding.h"
#include "core/text/tokenizer.h"

namespace ringtune {

// A part of a plain text that can be tokenised without the other parts.
struct Passage {
  std::string text;
  std::string context;  // the end of the passage before; empty for the first
  bool is_last = false;
  int64_t line = 0;  // on which it starts
};

// The ids that the passage has within the whole text.
std::vector<TokenId> ids_of(const Passage& passage, const Tokenizer& tokenizer);

// Streams a text of any size, with lines of any length. It cuts where the tokenizer does.
class PassageReader {
 public:
  PassageReader(const EncodedFile& file, const Tokenizer& tokenizer)
      : lines_(file, kMaxRowBytes), tokenizer_(tokenizer) {}

  // Returns nothing at the end. A blank file has no passages.
  std::optional<Passage> next();
  const LineReader& lines() const { return lines_; }

 private:
  size_t find_cut() const;

  LineReader lines_;
  const Tokenizer& tokenizer_;
  std::string unread_;
  std::string context_;
  int64_t line_ = 1;
};

// For prediction: each line that is not blank is a row, with the column "text".
std::unique_ptr<RecordReader> open_text_lines(const EncodedFile& file);

}  // namespace ringtune
