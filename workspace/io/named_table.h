#ifndef DOPPIO_WORKSPACE_IO_NAMED_TABLE_H_
#define DOPPIO_WORKSPACE_IO_NAMED_TABLE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/io/table_cells.h"

namespace doppio::io {

// A table with a header, whose cells may hold any text, as in RFC 4180. Errors
// leave the path to the caller.
class NamedTable {
 public:
  using Columns = std::vector<size_t>;

  // Takes the bytes of a file.
  explicit NamedTable(std::string bytes);
  NamedTable(const NamedTable&) = delete;
  NamedTable& operator=(const NamedTable&) = delete;

  // A column's name is empty if the header gives none, or pandas made it up.
  const std::vector<std::string>& names() const { return names_; }
  int64_t rows() const { return std::ssize(lines_); }
  char separator() const { return separator_; }

  bool Has(std::string_view name) const;
  // Throws unless exactly one column has the name.
  size_t Find(std::string_view name) const;
  // From names and ranges of them, such as `a,c:f,"x, y"`.
  Columns Choose(std::string_view list) const;

  // What was in quotes keeps its spaces.
  std::string_view Cell(int64_t row, size_t column) const {
    return cells_[row * names_.size() + column];
  }
  // For errors.
  Line LineOf(int64_t row) const { return {lines_[row], {}, names_}; }

 private:
  class Scanner;

  std::string bytes_;
  std::deque<std::string> unescaped_;  // The cells that had quotes in them.
  char separator_ = '\n';
  std::vector<std::string> names_;
  std::vector<int64_t> lines_;
  Cells cells_;
};

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_NAMED_TABLE_H_
