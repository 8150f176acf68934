#include "core/data/row_selector.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/data/columns.h"
#include "core/data/read/data_faults.h"
#include "core/support/activity.h"
#include "kernels/ops/random.h"

namespace ringtune {
namespace {

using Weights = RowSelection::Weights;

// As in the datasets library, a percentage goes to the nearest row, and a half to the even one.
int64_t row_at(const RowSelection::Bound& bound, int64_t rows) {
  const int64_t row =
      bound.is_percent ? std::llrint(static_cast<double>(bound.value * rows) / 100) : bound.value;
  return std::clamp<int64_t>(row < 0 ? rows + row : row, 0, rows);
}

}  // namespace

RowSelector::RowSelector(const DataOptions& options, DataRole role) : encoding_(options.encoding) {
  RowSelection selection;
  RowSelection::Slice whole{options.predict_file};
  const char* option = "predict_file";
  most_rows_ = options.max_predict_samples;
  if (role != DataRole::kPredict) {
    const bool trains = role == DataRole::kTrain;
    selection = trains ? options.train_selection : options.eval_selection;
    whole.files = trains ? options.train_file : options.eval_file;
    option = trains ? "train_file" : "eval_file";
    most_rows_ = trains ? options.max_train_samples : options.max_eval_samples;
  }
  if (selection.parts.empty()) selection.parts.push_back({{whole}});
  weights_ = selection.weights;
  seed_ = selection.seed;
  for (const RowSelection::Part& part : selection.parts) {
    for (const RowSelection::Slice& slice : part.slices) {
      DataFiles found = find_data_files(slice.files, option);
      std::ranges::move(found.paths, std::back_inserter(files_.paths));
      std::ranges::move(found.warnings, std::back_inserter(files_.warnings));
      slice_of_file_.resize(files_.paths.size(), slices_.size());
      slices_.push_back({parts_.size(), slice});
    }
    parts_.push_back({part.columns, part.weight});
  }
}

bool RowSelector::needs_counts() const {
  return (weights_ == Weights::kOfMixture && parts_.size() > 1) ||
         std::ranges::any_of(parts_, [](const Part& part) { return part.weight != 1; }) ||
         std::ranges::any_of(slices_,
                             [](const Slice& slice) { return slice.asked.first || slice.asked.end; });
}

bool RowSelector::chooses_rows() const { return most_rows_ || needs_counts(); }

std::string RowSelector::facts() const {
  std::string facts = fmt::format("{} {} {}", static_cast<int>(weights_), seed_, slice_of_file_);
  for (const Part& part : parts_) facts += fmt::format(" {} {}", part.columns, part.weight);
  for (const Slice& slice : slices_) {
    facts += fmt::format(" {}", slice.part);
    for (const auto& bound : {slice.asked.first, slice.asked.end})
      facts += bound ? fmt::format(":{}{}", bound->value, bound->is_percent ? "%" : "") : ":";
  }
  // The options alone do not say which role's limit applies, and one file may serve two roles.
  if (most_rows_) facts += fmt::format(" first {}", *most_rows_);
  return facts;
}

void RowSelector::keep_columns_of(int64_t file, std::vector<std::string>& columns) const {
  const std::vector<std::string>& kept = parts_[slices_[slice_of_file_[file]].part].columns;
  if (!kept.empty())
    std::erase_if(columns, [&](const std::string& name) { return std::ranges::count(kept, name) == 0; });
}

void RowSelector::count_rows(const WantedColumns& wanted) {
  if (!needs_counts()) return;
  std::vector<int64_t> counts(slices_.size());
  for (size_t file = 0; file < files_.paths.size(); ++file) {
    // A fault is reported when the rows are read again.
    fault_in([&] {
      const auto reader = open_records({files_.paths[file], encoding_}, wanted);
      for (Record record; reader->next(record); activity::note_progress()) ++counts[slice_of_file_[file]];
    });
  }
  for (Part& part : parts_) part.rows_left = 0;
  for (size_t index = 0; Slice& slice : slices_) {
    const int64_t rows = counts[index++];
    slice.first = slice.asked.first ? row_at(*slice.asked.first, rows) : 0;
    slice.end = std::max(slice.first, slice.asked.end ? row_at(*slice.asked.end, rows) : rows);
    parts_[slice.part].rows_left += slice.end - slice.first;
  }
  share_out();
}

void RowSelector::share_out() {
  // A mixture is as large as its scarcest part allows.
  double whole = INFINITY;
  for (const Part& part : parts_) {
    if (part.weight > 0) whole = std::min(whole, static_cast<double>(part.rows_left) / part.weight);
  }
  for (Part& part : parts_) {
    part.wanted = static_cast<int64_t>(static_cast<double>(part.rows_left) * std::min(part.weight, 1.0));
    if (weights_ == Weights::kOfMixture && part.weight > 0) part.wanted = std::llrint(whole * part.weight);
  }
}

bool RowSelector::takes(int64_t file, Record& record, const std::string& place) {
  Slice& slice = slices_[slice_of_file_[file]];
  Part& part = parts_[slice.part];
  if (slice.next++ < slice.first) return false;
  // Taking each row with the chance of wanted in left gives exactly so many, and each set of them alike.
  const uint64_t lot =
      derive_key(derive_key(seed_, slice.part), part.rows_left) % std::max<int64_t>(part.rows_left, 1);
  const bool is_drawn = weights_ != Weights::kRandomRows || std::cmp_less(lot, part.wanted);
  --part.rows_left;
  if (!is_drawn) return false;
  --part.wanted;
  ++taken_;
  if (part.columns.empty() || !record.fault.empty()) return true;
  for (const std::string& name : part.columns) {
    if (record.find(name) == nullptr) reject_missing_column(record.columns(), name, place);
  }
  std::erase_if(record.cells, [&](const Cell& cell) { return !find_column(part.columns, cell.column); });
  return true;
}

bool RowSelector::is_done_with(int64_t file) const {
  const Slice& slice = slices_[slice_of_file_[file]];
  return taken_ >= most_rows_.value_or(INT64_MAX) || slice.next >= slice.end ||
         parts_[slice.part].wanted <= 0;
}

}  // namespace ringtune
