#include "core/data/read/json_array.h"

#include "core/data/read/json_cells.h"
#include "core/support/encoding.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

// Finds where each row ends, and leaves the rest of JSON's syntax to read_cells.
class JsonArrayReader final : public RecordReader {
 public:
  explicit JsonArrayReader(const EncodedFile& file)
      : lines_(file, kMaxRowBytes), has_brackets_(skip_blanks() && take('[')) {}

  bool next(Record& record) override {
    if (!reach_row()) return false;
    ++rows_;
    record.line = lines_.line_number();
    const bool shares_line = record.line == last_row_line_;
    record.ordinal = shares_line ? rows_ : 0;
    take_value();
    last_row_line_ = lines_.line_number();
    if (!value_.starts_with('{')) {
      record.fault = R"(the row is not a JSON object. Remove it, or write it as {"text": "..."}.)";
    } else if (record.fault = read_cells(value_, record.cells); !record.fault.empty()) {
      record.fault = fmt::format("the row that starts here is not valid JSON: {}. Correct it.", record.fault);
    }
    return true;
  }

  int64_t bytes_read() const override { return lines_.bytes_read(); }
  std::string format() const override { return has_brackets_ ? "JSON array" : "JSON objects"; }

 private:
  bool has_more() {
    while (unread_.empty()) {
      if (!lines_.next_part(part_)) return false;
      unread_ = part_;
    }
    return true;
  }

  // Returns false at the end of the file.
  bool skip_blanks() {
    while (has_more() && kBlanks.find(unread_.front()) != std::string_view::npos) unread_.remove_prefix(1);
    return !unread_.empty();
  }

  bool take(char byte) {
    if (!unread_.starts_with(byte)) return false;
    unread_.remove_prefix(1);
    return true;
  }

  // A comma too many or too few between rows loses nothing, so it is let pass.
  bool reach_row() {
    while (skip_blanks() && take(',')) {
    }
    if (!has_brackets_) return !unread_.empty();
    if (unread_.empty()) reject_at(lines_.line_number(), "the file is cut off: its array is never closed.");
    if (!take(']')) return true;
    if (skip_blanks()) {
      reject_at(lines_.line_number(),
                "more follows the end of the JSON array. Keep one array a file, or one object a line.");
    }
    return false;
  }

  void take_value() {
    const int64_t line = lines_.line_number();
    value_.clear();
    int64_t depth = 0;
    while (has_more()) {
      const char byte = unread_.front();
      if (depth <= 0 && !value_.empty() && (byte == ',' || byte == ']')) return;
      take_byte(line);
      if (byte == '"') take_string(line);
      if (byte == '{' || byte == '[') ++depth;
      if ((byte == '}' || byte == ']') && --depth <= 0) return;
    }
    reject_at(line, "the row that starts here is never closed. The file is cut off, or lacks a bracket.");
  }

  void take_string(int64_t row_line) {
    for (bool is_escaped = false; has_more();) {
      const char byte = take_byte(row_line);
      if (byte == '\n') {
        reject_at(lines_.line_number(),
                  R"(a string is not closed on its line. Write \n for a newline, and \" for a quote in it.)");
      }
      if (byte == '"' && !is_escaped) return;
      is_escaped = byte == '\\' && !is_escaped;
    }
  }

  char take_byte(int64_t row_line) {
    if (std::ssize(value_) >= kMaxRowBytes) {
      reject_at(row_line, fmt::format("the row that starts here is longer than {}. Split it into several.",
                                      format_bytes(kMaxRowBytes)));
    }
    value_ += unread_.front();
    unread_.remove_prefix(1);
    return value_.back();
  }

  [[noreturn]] void reject_at(int64_t line, std::string_view message) const {
    reject("{}:{}: {}", lines_.path().string(), line, message);
  }

  LineReader lines_;
  std::string part_;
  std::string_view unread_;  // the end of part_
  bool has_brackets_;
  std::string value_;
  int64_t rows_ = 0;
  int64_t last_row_line_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_json_array(const EncodedFile& file) {
  return std::make_unique<JsonArrayReader>(file);
}

}  // namespace ringtune
