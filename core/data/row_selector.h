#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/data/prepare.h"
#include "core/data/read/data_files.h"
#include "core/data/read/records.h"

namespace ringtune {

// The files of a role, and which of their rows and columns count.
class RowSelector {
 public:
  RowSelector(const DataOptions& options, DataRole role);

  const DataFiles& files() const { return files_; }
  // Whether it leaves out any rows. Each line of a plain text is then a row.
  bool chooses_rows() const;
  // All that decides its choice besides the files, for the token cache's key.
  std::string facts() const;
  void keep_columns_of(int64_t file, std::vector<std::string>& columns) const;

  // Reads all files once, if a slice or a share depends on their length. Call it before the rest.
  void count_rows(const WantedColumns& wanted);
  // Call it once for each record, in order. It removes the record's other columns.
  bool takes(int64_t file, Record& record, const std::string& place);
  // Whether no later row of the file can be taken.
  bool is_done_with(int64_t file) const;

 private:
  struct Slice {
    size_t part;
    RowSelection::Slice asked;
    int64_t first = 0;
    int64_t end = INT64_MAX;
    int64_t next = 0;
  };
  struct Part {
    std::vector<std::string> columns;
    double weight;
    int64_t rows_left = INT64_MAX;
    int64_t wanted = INT64_MAX;  // of those
  };

  bool needs_counts() const;
  void share_out();

  DataFiles files_;
  std::string encoding_;
  RowSelection::Weights weights_;
  uint64_t seed_;
  std::optional<int64_t> most_rows_;
  std::vector<Part> parts_;
  std::vector<Slice> slices_;
  std::vector<size_t> slice_of_file_;
  int64_t taken_ = 0;
};

}  // namespace ringtune
