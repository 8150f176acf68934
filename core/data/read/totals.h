#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace ringtune {

// Finds the rows that a spreadsheet's user adds to sum up a table: a word such as "Total", and then only
// numbers, at least one of which is out of place or is a sum.
class TotalsFinder {
 public:
  // All rows have the same number of fields.
  void add(std::span<const std::string> fields, int64_t line);
  // The lines of the rows of totals, in order.
  std::vector<int64_t> lines() const;

 private:
  struct Column {
    int64_t numbers = 0;
    int64_t texts = 0;
    double sum = 0;
    double rounding = 0;     // the most that the sum can be off
    double section_sum = 0;  // since the last subtotal
  };
  struct Candidate {
    int64_t line = 0;
    size_t word_column = 0;
    std::vector<size_t> number_columns;
    bool adds_up = false;       // a number is the count, the sum or the mean of the rows above
    bool ends_section = false;  // it says "Subtotal", and a number is the sum of the rows since the last one
  };

  void end_section(Candidate& subtotal, std::span<const std::string> fields);

  std::vector<Column> columns_;  // of the other rows
  std::vector<Candidate> candidates_;
  int64_t last_line_ = 0;  // of the other rows
  int64_t rows_ = 0;
};

}  // namespace ringtune
