#include "core/data/read/jsonl.h"

#include <fmt/core.h>

#include "core/data/read/json_cells.h"
#include "core/support/encoding.h"

namespace ringtune {
namespace {

std::string_view fix_for(std::string_view line) {
  if (line.starts_with("{'"))
    return "This is a Python dict: write rows with json.dumps, not with str or print.";
  if (line.ends_with("},")) return "Remove the comma at its end.";
  if (!line.ends_with('}'))
    return "Write each object whole on one line, with \\n for newlines in its strings.";
  return "Correct or remove the line: each holds one JSON object.";
}

class JsonlReader final : public RecordReader {
 public:
  explicit JsonlReader(const EncodedFile& file) : lines_(file, kMaxRowBytes) {}

  bool next(Record& record) override {
    while (lines_.next(line_)) {
      const size_t last = line_.find_last_not_of(kBlanks);
      if (last == std::string::npos) continue;
      record.line = lines_.line_number();
      record.fault = parse(std::string_view(line_).substr(0, last + 1), record.cells);
      is_first_record_ = false;
      return true;
    }
    return false;
  }

  int64_t bytes_read() const override { return lines_.bytes_read(); }
  std::string format() const override { return "JSON Lines"; }

 private:
  std::string parse(std::string_view line, std::vector<Cell>& cells) const {
    const std::string_view content = line.substr(line.find_first_not_of(kBlanks));
    if (!content.starts_with('{')) return std::string(why_no_object(content));
    const std::string fault = read_cells(line, cells);
    return fault.empty() ? ""
                         : fmt::format("the line is not a valid JSON row: {}. {}", fault, fix_for(content));
  }

  std::string_view why_no_object(std::string_view content) const {
    if (content.starts_with("```"))
      return "the line is a Markdown fence, which is no part of the data. Remove it.";
    if (content.starts_with('#') || content.starts_with("//"))
      return "JSON Lines has no comments. Remove the line.";
    if (!is_first_record_)
      return R"(the line is not a JSON object. Remove it, or write it as {"text": "..."}.)";
    return "the line is not a JSON object. Write one object a line, such as {\"text\": \"...\"}. If the file "
           "is a table, end its name in .csv or .tsv; if it is plain text, in .txt.";
  }

  LineReader lines_;
  std::string line_;
  bool is_first_record_ = true;
};

}  // namespace

std::unique_ptr<RecordReader> open_jsonl(const EncodedFile& file) {
  return std::make_unique<JsonlReader>(file);
}

}  // namespace ringtune
