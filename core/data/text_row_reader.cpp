#include "core/data/text_row_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/data/derived_cells.h"
#include "core/data/read/data_faults.h"

namespace ringtune {

std::optional<PlacedRow> TextRowReader::next() {
  while (file_ < std::ssize(files_)) {
    std::optional<PlacedRow> row;
    const std::string fault = fault_in([&] {
      if (selector_.is_done_with(file_)) return;
      if (!records_ && !passages_) open_file();
      row = passages_ ? next_passage() : next_record();
    });
    if (row) return row;
    finish_file();
    if (!fault.empty()) return PlacedRow{.fault = fault};
  }
  return std::nullopt;
}

void TextRowReader::open_file() {
  const EncodedFile file = current_file();
  const WantedColumns wanted = wanted_columns(options_, request_.role);
  if (request_.role == DataRole::kPredict || selector_.chooses_rows() ||
      format_of(file, wanted) != Format::kPlainText) {
    records_ = open_records(file, wanted);
  } else if (request_.rows.format == RowFormat::kText) {
    passages_ = std::make_unique<PassageReader>(file, tokenizer_);
  } else {
    reject(
        "{} is plain text, which has no labels or targets and suits only a causal language model. If it is a "
        "table, end its name in .csv or .tsv.",
        file.path.string());
  }
}

const RowLayout& TextRowReader::decide_layout(PlacedRow& first) {
  RowLayout& layout = layout_.emplace(record_, *records_, options_, request_, first.place);
  first.class_names = layout.class_names();
  if (layout.may_become_chat()) {
    const auto ahead = open_records(current_file(), wanted_columns(options_, request_.role));
    for (Record record; ahead->next(record);) {
      if (record.fault.empty() && layout.become_chat_for(record)) break;
    }
  }
  return layout;
}

std::optional<PlacedRow> TextRowReader::next_record() {
  PlacedRow row{.file = file_};
  while (row.place.empty() || !selector_.takes(file_, record_, row.place)) {
    if (selector_.is_done_with(file_) || !records_->next(record_)) return std::nullopt;
    row.line = record_.line;
    row.place = is_single_prompt(options_, request_.role) ? kSinglePrompt : record_.place_in(files_[file_]);
  }
  if (!record_.fault.empty()) {
    row.fault = row.place + ": " + record_.fault;
    return row;
  }
  const auto derive = [&] { add_derived_cells(record_, options_, request_.rows.format, row.place); };
  if (layout_) {
    row.fault = fault_in(derive);
  } else {
    derive();  // a fault in the first row is the whole file's
  }
  if (!row.fault.empty()) return row;
  row.may_be_header = !layout_ && !records_->has_names();
  const RowLayout& layout = layout_ ? *layout_ : decide_layout(row);
  row.fault = fault_in([&] { row.text = layout.text_row(record_, row.place); });
  return row;
}

std::optional<PlacedRow> TextRowReader::next_passage() {
  std::optional<Passage> passage = passages_->next();
  if (!passage) return std::nullopt;
  const int64_t line = passage->line;
  return PlacedRow{.file = file_,
                   .line = line,
                   .place = fmt::format("{}, at or after line {}", files_[file_].string(), line),
                   .passage = std::move(passage)};
}

int64_t TextRowReader::bytes_of_open_file() const {
  if (passages_) return passages_->lines().bytes_read();
  return records_ ? records_->bytes_read() : 0;
}

std::vector<std::string> TextRowReader::descriptions() const {
  std::vector<std::string> all = descriptions_;
  if (plain_text_lines_ > 0)
    all.push_back(fmt::format("plain text, {} cut into windows", count_of(plain_text_lines_, "line")));
  return all;
}

void TextRowReader::finish_file() {
  if (layout_) {
    const std::string description = records_->format() + ", " + layout_->description();
    if (std::ranges::count(descriptions_, description) == 0) descriptions_.push_back(description);
  }
  if (records_) {
    for (const auto& [line, text] : records_->warnings()) warnings_.push_back({file_, line, text});
  }
  if (passages_) plain_text_lines_ += passages_->lines().line_number();
  finished_bytes_ += bytes_of_open_file();
  records_.reset();
  passages_.reset();
  layout_.reset();
  ++file_;
}

}  // namespace ringtune
