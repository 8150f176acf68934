#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/data/read/plain_text.h"
#include "core/data/row_layout.h"
#include "core/data/row_selector.h"
#include "core/data/store/token_file.h"

namespace ringtune {

struct PlacedRow {
  TextRow text;
  int64_t file = 0;
  int64_t line = 0;
  std::string place;                     // "file:line"
  bool may_be_header = false;            // the first row of a table whose columns are given by position
  std::optional<Passage> passage;        // instead of `text`, in plain text that is cut into windows
  std::vector<std::string> class_names;  // in a file's first row, what its metadata calls the labels
  std::string fault;                     // instead of either; it names the place

  size_t bytes() const { return text.bytes() + place.size() + (passage ? passage->text.size() : 0); }
};

// The rows of several files, one after another. Each file has a format and a shape of its own.
class TextRowReader {
 public:
  TextRowReader(RowSelector& selector, const DataOptions& options, DataRequest request,
                const Tokenizer& tokenizer)
      : selector_(selector),
        files_(selector.files().paths),
        options_(options),
        request_(std::move(request)),
        tokenizer_(tokenizer) {}

  // After a fault that leaves the rest of a file unreadable, it goes on with the next file.
  std::optional<PlacedRow> next();

  int64_t bytes_read() const { return finished_bytes_ + bytes_of_open_file(); }
  // The different formats and shapes that were met.
  std::vector<std::string> descriptions() const;
  const std::vector<Note>& warnings() const { return warnings_; }

 private:
  EncodedFile current_file() const { return {files_[file_], options_.encoding}; }
  void open_file();
  const RowLayout& decide_layout(PlacedRow& first);
  std::optional<PlacedRow> next_record();
  std::optional<PlacedRow> next_passage();
  int64_t bytes_of_open_file() const;
  void finish_file();

  RowSelector& selector_;
  std::span<const Path> files_;
  const DataOptions& options_;
  DataRequest request_;
  const Tokenizer& tokenizer_;
  int64_t file_ = 0;
  std::unique_ptr<RecordReader> records_;
  std::unique_ptr<PassageReader> passages_;  // instead of records_
  std::optional<RowLayout> layout_;
  Record record_;
  int64_t finished_bytes_ = 0;
  int64_t plain_text_lines_ = 0;
  std::vector<std::string> descriptions_;
  std::vector<Note> warnings_;
};

}  // namespace ringtune
