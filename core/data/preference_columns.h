#pragma once

#include "core/data/columns.h"

// The columns of preference data: a prompt with two answers, or with one answer and a verdict on it.
namespace ringtune {

// Nothing unless the request is for such rows. `place` is the "file:line" of the row that has these columns.
std::optional<ColumnChoice> choose_preference_columns(ColumnNames columns, const DataOptions& options,
                                                      const DataRequest& request, const std::string& place);

// The format of files that hold preferences: some row has a rejected answer, or a verdict against its answer.
// `columns` are those of their first row.
std::optional<RowFormat> preference_implied_by(std::span<const Path> files, ColumnNames columns,
                                               const DataOptions& options);

// Whether a cell calls an answer good or bad. Nothing if it does neither.
std::optional<bool> verdict_in(const Cell& cell);

}  // namespace ringtune
