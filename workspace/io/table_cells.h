// The lines and cells of a text table, and the values that cells spell.

#ifndef DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_
#define DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::io {

using Cells = std::vector<std::string_view>;
inline constexpr size_t kNone = std::string_view::npos;

struct Line {
  int64_t row;  // From 1, as an editor or a spreadsheet counts.
  std::string_view text = {};
  std::span<const std::string> names = {};  // Of the columns, if known.
};

std::string_view Trim(std::string_view text);

// Leaves out empty rows and comments. "#N/A" is not a comment. The empty rows
// that are just two quotes go to `quoted`.
std::vector<Line> SplitLines(std::string_view text, std::vector<Line>& quoted);

// The quote that matches the one at `open`, where "" is no match.
size_t ClosingQuote(std::string_view text, size_t open);

// A space stands for any run of blanks.
Cells Split(std::string_view line, char separator);

// With either decimal mark.
std::optional<double> ToNumber(std::string_view cell);
// As Python, R, spreadsheets and JSON spell them.
std::optional<bool> ToBoolean(std::string_view cell);

bool IsNumber(std::string_view cell);
bool IsBoolean(std::string_view cell);
bool IsDigits(std::string_view text);
// Empty, NA and the like, or a spreadsheet's error.
bool IsMissing(std::string_view cell);

// A number or a boolean. Refuses anything else, and a number that float32 would
// make infinite or another integer.
float ToFloat32(const Line& line, size_t column, std::string_view cell);

[[noreturn]] void Refuse(const Line& line, size_t column, std::string_view cell,
                         std::string_view reason);

// Tells a decimal mark from one that groups thousands, by the whole table.
class Marks {
 public:
  // Both throw if the numbers so far leave that in doubt.
  void See(const Line& line, size_t column, std::string_view cell);
  void EnforceClear(char separator) const;

 private:
  static constexpr int kPlain = 1, kMarked = 2;

  std::vector<int> forms_;  // By column.
  char mark_ = 0;
  bool proved_ = false;
  // The first cell with a mark.
  Line line_ = {};
  size_t column_ = 0;
  std::string_view cell_;
};

// For messages: "a, b, c and 20 more".
std::string FirstFew(std::vector<std::string> names);

// The text as a cell that any spreadsheet reads as it is, and does not run.
std::string CsvCell(std::string_view text);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_
