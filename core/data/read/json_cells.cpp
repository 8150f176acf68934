#include "core/data/read/json_cells.h"

#include <fmt/core.h>

#include "core/support/json.h"

namespace ringtune {
namespace {

using Kind = Cell::Kind;

constexpr int kMaxDepth = 100;

// Keeps the top-level members of one object. Nested values are kept as text, and never built.
class CellCollector final : public nlohmann::json::json_sax_t {
 public:
  explicit CellCollector(std::vector<Cell>& cells) : cells_(cells) { cells_.clear(); }

  const std::string& fault() const { return fault_; }

  bool null() override { return value(Kind::kNull, "null"); }
  bool boolean(bool truth) override { return value(Kind::kBoolean, truth ? "true" : "false"); }
  bool number_integer(number_integer_t number) override {
    return value(Kind::kNumber, std::to_string(number));
  }
  bool number_unsigned(number_unsigned_t number) override {
    return value(Kind::kNumber, std::to_string(number));
  }
  bool number_float(number_float_t /*number*/, const string_t& text) override {
    return value(Kind::kNumber, text);
  }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(Kind::kObject, "{"); }
  bool start_array(size_t /*size*/) override { return enter(Kind::kList, "["); }
  bool end_object() override { return leave('}'); }
  bool end_array() override { return leave(']'); }
  bool string(string_t& text) override {
    return depth_ == 1 ? value(Kind::kText, text) : value(Kind::kText, json_string(text));
  }

  bool key(string_t& name) override {
    if (depth_ > 1) return value(Kind::kText, json_string(name) + ':');
    cells_.push_back({name});
    if (cells_.size() > kMaxColumns) fault_ = fmt::format("it has more than {} columns", kMaxColumns);
    return fault_.empty();
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's text also has its own code and position, and ends with a token that may be very long.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read")).substr(0, 300);
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    fault_ = fmt::format("{}, near byte {}", cause, position);
    return false;
  }

 private:
  bool value(Kind kind, std::string_view text) {
    if (depth_ == 0) return true;
    Cell& cell = cells_.back();
    if (depth_ == 1) {
      cell.kind = kind;
    } else if (const char last = cell.text.back(); last != '[' && last != '{' && last != ':') {
      cell.text += ',';
    }
    cell.text += text;
    return true;
  }

  bool enter(Kind kind, std::string_view bracket) {
    value(kind, bracket);
    if (++depth_ > kMaxDepth) fault_ = fmt::format("it nests more than {} levels deep", kMaxDepth);
    return fault_.empty();
  }

  bool leave(char bracket) {
    if (--depth_ > 0) cells_.back().text += bracket;
    return true;
  }

  std::vector<Cell>& cells_;
  int depth_ = 0;
  std::string fault_;
};

// What is wrong with `object`; empty when nothing is.
std::string collect_cells(std::string_view object, std::vector<Cell>& cells) {
  CellCollector collector(cells);
  nlohmann::json::sax_parse(object, &collector);
  return collector.fault();
}

}  // namespace

std::string read_cells(std::string_view object, std::vector<Cell>& cells) {
  return collect_cells(object, cells).empty() ? "" : collect_cells(without_python_constants(object), cells);
}

std::string json_string(const std::string& text) { return Json(text).dump(); }

}  // namespace ringtune
