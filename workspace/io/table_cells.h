// The lines and cells of a text table, and the values that cells spell.

#ifndef DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_
#define DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace doppio::io {

using Cells = std::vector<std::string_view>;
inline constexpr size_t kNone = std::string_view::npos;

struct Line {
  int64_t row;  // From 1, as an editor or a spreadsheet counts.
  std::string_view text;
};

std::string_view Trim(std::string_view text);

// Leaves out empty rows and comments. "#N/A" is not a comment. The empty rows
// that are just two quotes go to `quoted`.
std::vector<Line> SplitLines(std::string_view text, std::vector<Line>& quoted);

// A space stands for any run of blanks.
Cells Split(std::string_view line, char separator);

// With either decimal mark.
std::optional<double> ToNumber(std::string_view cell);
// As Python, R, spreadsheets and JSON spell them.
std::optional<bool> ToBoolean(std::string_view cell);

bool IsNumber(std::string_view cell);
bool IsBoolean(std::string_view cell);
bool IsDigits(std::string_view text);

// A number or a boolean. Refuses anything else, and a number that float32 would
// make infinite or another integer.
float ToFloat32(const Line& line, size_t column, std::string_view cell);

[[noreturn]] void Refuse(const Line& line, size_t column, std::string_view cell,
                         std::string_view reason);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_TABLE_CELLS_H_
