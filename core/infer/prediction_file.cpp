#include "core/infer/prediction_file.h"

#include <fmt/ranges.h>

#include <utility>
#include <vector>

#include "core/support/json.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

bool names_csv(const Path& path) {
  const std::string kind = ascii_lower(path.extension().string());
  if (kind != ".csv" && kind != ".jsonl")
    reject("output_file: {} must end in .jsonl or .csv, which chooses its format.", path.string());
  return kind == ".csv";
}

// Rejects a file that exists, and makes its folder.
Path vacant(const Path& path) {
  if (std::error_code absent; exists(std::filesystem::symlink_status(path, absent)))
    reject("output_file: {} exists already. Remove it, or name another file.", path.string());
  std::error_code reported_on_opening;
  std::filesystem::create_directories(path.parent_path(), reported_on_opening);
  return path;
}

// An object's keys and values in turn, as they are written: parsing would round long numbers.
std::vector<std::string_view> parts_of(std::string_view object) {
  std::vector<std::string_view> parts;
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0, start = 1; at < object.size(); ++at) {
    const char letter = object[at];
    if (letter == '\\') ++at;
    is_in_string = is_in_string != (letter == '"');
    if (is_in_string) continue;
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    if (depth == 0 || (depth == 1 && (letter == ':' || letter == ','))) {
      parts.push_back(object.substr(start, at - start));
      start = at + 1;
    }
  }
  return parts;
}

std::string cell_of_text(std::string_view text) {
  // A spreadsheet would run text that starts like a formula, even after spaces.
  const size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_formula = first != std::string_view::npos &&
                          std::string_view("=+-@").find(text[first]) != std::string_view::npos &&
                          !Json::accept(text);
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string cell_of(std::string_view value) {
  value.remove_prefix(value.find_first_not_of(" \t\r\n"));
  if (value.starts_with("null")) return "";
  if (value.starts_with('"')) return cell_of_text(Json::parse(value).get<std::string>());
  return value.starts_with('{') || value.starts_with('[') ? cell_of_text(value) : std::string(value);
}

// A classifier's scores come last, and get a column each.
std::string header_of(std::span<const std::string_view> parts, std::span<const std::string> classes) {
  std::vector<std::string> cells;
  for (size_t index = 0; index < parts.size() - (classes.empty() ? 0 : 2); index += 2)
    cells.push_back(cell_of(parts[index]));
  for (const std::string& name : classes) cells.push_back(cell_of_text("scores." + name));
  // Without a byte order mark, Excel takes the file for one in the system's own encoding.
  return fmt::format("\xEF\xBB\xBF{}\r\n", fmt::join(cells, ","));
}

std::string record_of(std::vector<std::string_view> parts, size_t classes) {
  if (classes > 0) {
    std::vector<std::string_view> scores =
        parts.back() == "null" ? std::vector<std::string_view>(2 * classes, "null") : parts_of(parts.back());
    parts.resize(parts.size() - 2);
    parts.insert(parts.end(), scores.begin(), scores.end());
  }
  std::vector<std::string> cells;
  for (size_t index = 1; index < parts.size(); index += 2) cells.push_back(cell_of(parts[index]));
  // Readers skip an empty line, which would shift all later rows.
  if (cells.size() == 1 && cells.front().empty()) cells.front() = cell_of_text("");
  return fmt::format("{}\r\n", fmt::join(cells, ","));
}

}  // namespace

PredictionFile::PredictionFile(const Path& path)
    : path_(path), is_csv_(names_csv(path)), file_(vacant(path)) {}

void PredictionFile::add(std::string_view lines, std::span<const std::string> classes) {
  if (!is_csv_) {
    file_.write(lines);
    return;
  }
  std::string records;
  for (; !lines.empty(); lines.remove_prefix(lines.find('\n') + 1)) {
    const std::vector<std::string_view> parts = parts_of(lines.substr(0, lines.find('\n')));
    if (!std::exchange(has_header_, true)) records = header_of(parts, classes);
    records += record_of(parts, classes.size());
  }
  file_.write(records);
}

void PredictionFile::finish() {
  vacant(path_);
  file_.commit();
}

}  // namespace ringtune
