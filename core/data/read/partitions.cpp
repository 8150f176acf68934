#include "core/data/read/partitions.h"

#include <algorithm>
#include <charconv>

#include "core/text/utf8.h"

namespace ringtune {
namespace {

std::string without_percent_escapes(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    const bool is_escape = text[at] == '%' && digits.size() == 2 &&
                           std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    plain += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return text::repair_utf8(plain);
}

class PartitionReader final : public RecordReader {
 public:
  PartitionReader(std::unique_ptr<RecordReader> file, std::vector<Cell> cells)
      : file_(std::move(file)), cells_(std::move(cells)) {}

  bool next(Record& record) override {
    if (!file_->next(record)) return false;
    for (const Cell& cell : cells_) {
      if (std::ranges::count(record.cells, cell.column, &Cell::column) == 0) record.cells.push_back(cell);
    }
    return true;
  }

  int64_t bytes_read() const override { return file_->bytes_read(); }
  bool has_names() const override { return file_->has_names(); }
  std::vector<std::string> class_names(const std::string& column) const override {
    return file_->class_names(column);
  }
  std::string format() const override { return file_->format(); }
  std::vector<LineWarning> warnings() const override { return file_->warnings(); }

 private:
  std::unique_ptr<RecordReader> file_;
  std::vector<Cell> cells_;
};

}  // namespace

bool is_partition_folder(const Path& folder) {
  const size_t sign = folder.filename().native().find('=');
  return sign != std::string::npos && sign > 0;
}

std::vector<Cell> partition_cells(const Path& file) {
  std::vector<Cell> cells;
  for (Path folder = file.parent_path(); is_partition_folder(folder); folder = folder.parent_path()) {
    const std::string name = folder.filename().string();
    const size_t sign = name.find('=');
    const std::string value = without_percent_escapes(name.substr(sign + 1));
    const bool is_null = value == "__HIVE_DEFAULT_PARTITION__";
    cells.insert(cells.begin(), {without_percent_escapes(name.substr(0, sign)),
                                 is_null ? Cell::Kind::kNull : Cell::Kind::kField, is_null ? "null" : value});
  }
  return cells;
}

std::unique_ptr<RecordReader> with_partition_columns(std::unique_ptr<RecordReader> reader, const Path& file) {
  std::vector<Cell> cells = partition_cells(file);
  if (cells.empty()) return reader;
  return std::make_unique<PartitionReader>(std::move(reader), std::move(cells));
}

}  // namespace ringtune
