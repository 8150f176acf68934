#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/data/store/dataset.h"
#include "core/data/store/prompt_style.h"
#include "core/support/files.h"

// The file behind a Dataset. It is written in one pass, in the machine's byte order:
// - Rows. Each has its index, label, value, prompt tokens, carried text, repeated tokens, whether it
//   continues a chat, and a count of sequences. Each sequence is an array of ids and one of trained flags.
// - A summary: the EOS id, two counts of rows, the prompts' style, the counted notes and the counted labels.
// - A trailer: where the summary starts, and a checksum of all that precedes the checksum.
// Numbers have 64 bits. An array is its length and then its elements, padded to a multiple of 8 bytes.
namespace ringtune {

// Raise this when the layout changes, or when the same input would give other rows or notes.
inline constexpr int kTokenFileVersion = 6;

// Something to tell the user. Files are numbered, since the same data may come back under another name.
struct Note {
  int64_t file = 0;  // -1 for none
  int64_t line = 0;
  std::string text;
};

struct StoredLabel {
  Note first_use;  // its text is the label's name
  int64_t rows = 0;
  int64_t number = -1;  // the number that stands for it in a file's metadata
};

// What is known about the data once all of it is read.
struct TokenFileSummary {
  std::vector<Note> notes;
  std::vector<StoredLabel> labels;
  TokenId eos_id = -1;
  int64_t rows_that_teach_eos = 0;
  int64_t chat_rows = 0;
  PromptStyle prompts;
};

class TokenFileWriter {
 public:
  explicit TokenFileWriter(const Path& path) : file_(path) {}

  // The row's index becomes its place in the file, whatever Row::index says.
  void add_row(const Row& row);
  // Publishes the file.
  void finish(const TokenFileSummary& summary);

 private:
  void put_number(int64_t number);
  template <class T>
  void put_array(std::span<const T> elements);
  void put_note(const Note& note);
  void flush();

  AtomicFile file_;
  std::string buffer_;
  int64_t rows_ = 0;
  int64_t flushed_bytes_ = 0;
  uint64_t checksum_ = 0;
};

class TokenFile {
 public:
  // Nothing when the file is missing, cut off or damaged, or holds an id outside the embedding table.
  static std::optional<TokenFile> open(const Path& path, int64_t embedding_rows);

  Dataset dataset;
  TokenFileSummary summary;

 private:
  bool index_rows(int64_t embedding_rows);
};

}  // namespace ringtune
