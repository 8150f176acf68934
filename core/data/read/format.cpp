#include "core/data/read/format.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/data/read/column_names.h"
#include "core/data/read/csv_fields.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Lines = std::vector<std::string>;

struct ForeignFormat {
  std::string_view signature;
  std::string_view name;
  std::string_view fix;
};

constexpr std::string_view kUnpack = "Unpack it first.";
constexpr std::string_view kExport = "Export it as CSV, JSON Lines or Parquet.";
constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {"\x1F\x8B", "a file that was gzipped twice", kUnpack},
    {"\x28\xB5\x2F\xFD", "a zstd file", kUnpack},
    {"BZh", "a bzip2 file", kUnpack},
    {"\xFD\x37zXZ", "an xz file", kUnpack},
    {"PK\x03\x04", "a zip archive or a spreadsheet", kExport},
    {"\xD0\xCF\x11\xE0", "an Excel workbook", kExport},
    {"PAR1", "a gzipped Parquet file", kUnpack},
    {"ARROW1", "an Arrow file", kExport},
    {"\xFF\xFF\xFF\xFF", "a gzipped Arrow stream", kUnpack},
    {"%PDF-", "a PDF document", "Save its text as a .txt file."},
    {"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` in its folder."},
});

// The first lines that are not blank, trimmed. Long ones arrive in parts.
Lines read_head(const EncodedFile& file) {
  constexpr size_t kMostLines = 20;
  Lines head;
  LineReader lines(file, kMaxRowBytes);
  try {
    for (std::string line; head.size() < kMostLines && lines.next_part(line);) {
      if (line.ends_with('\n')) line.pop_back();
      if (!trimmed(line).empty()) head.emplace_back(trimmed(line));
    }
  } catch (const Error&) {
    if (head.empty()) throw;  // otherwise the reader reports it, after the faults of earlier lines
  }
  return head;
}

// The first few characters that are not blank.
std::string opening_of(const Lines& head) {
  std::string opening;
  for (const std::string& line : head) {
    for (const char byte : line) {
      if (byte != ' ' && byte != '\t') opening += byte;
      if (opening.size() == 3) return opening;
    }
  }
  return opening;
}

std::optional<Format> json_format(const Lines& head, FileHint hint) {
  const std::string opening = opening_of(head);
  const bool is_named_json = hint == FileHint::kJson;
  if (opening.starts_with(is_named_json ? "[" : "[{\"")) return Format::kJsonArray;
  if (!is_named_json && !opening.starts_with("{\"")) return std::nullopt;
  // Objects of several lines each, as jq prints them, are read like an array's.
  if (!head.empty() && head.front() == "{") return Format::kJsonArray;
  const bool is_named_table = hint == FileHint::kCsv || hint == FileHint::kTsv;
  if (is_named_table && !head.front().ends_with('}')) return std::nullopt;
  return Format::kJsonLines;
}

// Between other delimiters than tabs, several words are prose rather than a name.
bool is_header(const std::string& line, char delimiter, const WantedColumns& wanted) {
  FieldSplitter splitter({delimiter});
  if (splitter.add_line(line) != FieldSplitter::State::kComplete || splitter.fields().size() < 2)
    return false;
  bool has_known_name = delimiter == '\t' && !wanted.empty();
  for (const std::string& field : splitter.fields()) {
    const std::string name = ascii_lower(trimmed(field));
    if (delimiter != '\t' && name.find(' ') != std::string::npos) return false;
    if (is_usual_column(name) || std::ranges::count(wanted, name, ascii_lower) > 0) has_known_name = true;
  }
  return has_known_name;
}

// Spreadsheets and data sets save tables as .txt.
bool looks_like_table(const Lines& head, const WantedColumns& wanted) {
  const auto has_tab = [](const std::string& line) { return line.find('\t') != std::string::npos; };
  if (2 * std::ranges::count_if(head, has_tab) > std::ssize(head)) return true;
  return !head.empty() && std::ranges::any_of(std::string_view("\t,;|"), [&](char delimiter) {
    return is_header(head.front(), delimiter, wanted);
  });
}

// Prose may open with a block of code.
bool is_fenced_data(const Lines& head, FileHint hint, const WantedColumns& wanted) {
  const Lines rest(head.begin() + 1, head.end());
  return hint == FileHint::kCsv || hint == FileHint::kTsv || json_format(rest, hint) ||
         looks_like_table(rest, wanted);
}

}  // namespace

FileHint hint_of(const Path& path) {
  Path name = ascii_lower(path.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  const Path extension = name.extension();
  if (extension == ".csv") return FileHint::kCsv;
  if (extension == ".tsv" || extension == ".tab") return FileHint::kTsv;
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return FileHint::kJson;
  if (extension == ".parquet" || extension == ".pq") return FileHint::kParquet;
  if (extension == ".md" || extension == ".text") return FileHint::kProse;
  return extension == ".txt" ? FileHint::kTxt : FileHint::kNone;
}

Format format_of(const EncodedFile& file, const WantedColumns& wanted) {
  const Path& path = file.path;
  ByteStream bytes(path);
  std::string start(32, '\0');
  start.resize(bytes.read(start));
  if (start.starts_with("PAR1") && !bytes.is_gzip()) return Format::kParquet;
  if (start.starts_with("\xFF\xFF\xFF\xFF") && !bytes.is_gzip()) return Format::kArrowStream;
  for (const ForeignFormat& format : kForeignFormats) {
    if (start.starts_with(format.signature)) {
      reject("{} is {}, which is not supported as data. {}", path.string(), format.name, format.fix);
    }
  }

  const FileHint hint = hint_of(path);
  if (hint == FileHint::kParquet) return Format::kParquet;
  if (hint == FileHint::kProse) return Format::kPlainText;
  const Lines head = read_head(file);
  if (!head.empty() && head.front().starts_with("```") && hint != FileHint::kJson &&
      is_fenced_data(head, hint, wanted)) {
    reject(
        "{} starts with a Markdown fence (```), which is no part of the data. Remove that line and the "
        "closing one.",
        path.string());
  }
  if (const std::optional<Format> json = json_format(head, hint)) return *json;
  const bool is_table = hint == FileHint::kCsv || hint == FileHint::kTsv || looks_like_table(head, wanted);
  return is_table ? Format::kTable : Format::kPlainText;
}

}  // namespace ringtune
