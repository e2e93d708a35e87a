#include "doppio/workspace/io/table_cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "doppio/core/error.h"

namespace doppio::io {
namespace {

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

// Whether the cell is an integer written down to its last digit, which float32
// would change. 6.02e23 is a rounded quantity, and no such integer.
bool IsChangedInteger(std::string_view cell, double value) {
  const double size = std::abs(value);
  if (size <= 0x1p24 || size != std::floor(size) || std::isinf(size))
    return false;
  const auto rounded = static_cast<float>(size);
  cell.remove_prefix(cell.find_first_of("123456789"));
  // By the text, since beyond 2^53 `value` is rounded too.
  if (IsDigits(cell)) return cell != fmt::format("{:.0f}", rounded);

  // These are 16777217.0, and 1.677721700e+07 from numpy.savetxt. But pandas
  // writes the float32 123456792 as 123456790.0, its shortest spelling.
  const std::string_view mantissa = cell.substr(0, cell.find_first_of("eE"));
  const size_t digits =
      mantissa.size() - (mantissa.find_first_of(".,") != kNone);
  return size < 0x1p53 && rounded != size &&
         digits >= fmt::format("{:.0f}", size).size() &&
         ToNumber(fmt::format("{}", rounded)) != size;
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  while (!text.empty()) {
    if (IsBlank(text.front())) {
      text.remove_prefix(1);
    } else if (IsBlank(text.back())) {
      text.remove_suffix(1);
    } else if (text.starts_with(kNoBreakSpace)) {
      text.remove_prefix(kNoBreakSpace.size());
    } else if (text.ends_with(kNoBreakSpace)) {
      text.remove_suffix(kNoBreakSpace.size());
    } else {
      break;
    }
  }
  return text;
}

std::vector<Line> SplitLines(std::string_view text, std::vector<Line>& quoted) {
  std::vector<Line> lines;
  for (int64_t row = 1; !text.empty(); ++row) {
    const auto ends = [](char c) { return c == '\n' || c == '\r'; };
    const std::string_view line(text.begin(), std::ranges::find_if(text, ends));
    text.remove_prefix(line.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
    const bool is_comment = line == "#" || line.starts_with("# ");
    if (!is_comment && line.find_first_not_of(";\t,| \"") != kNone) {
      lines.push_back({row, line});
    }
    if (line == "\"\"") quoted.push_back({row, line});
  }
  return lines;
}

Cells Split(std::string_view line, char separator) {
  Cells cells;
  for (bool more = true; more;) {
    if (separator == ' ') line = Trim(line);
    size_t end = 0;
    if (const size_t start = line.find_first_not_of(' ');
        start != kNone && line[start] == '"') {
      end = std::min(line.find('"', start + 1), line.size());
    }
    while (end < line.size() &&
           !(separator == ' ' ? IsBlank(line[end]) : line[end] == separator)) {
      ++end;
    }
    std::string_view cell = Trim(line.substr(0, end));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"') {
      cell = Trim(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
    more = end < line.size();
    if (more) line.remove_prefix(end + 1);
  }
  return cells;
}

std::optional<double> ToNumber(std::string_view cell) {
  constexpr std::string_view kMinusSign = "\xE2\x88\x92";
  std::string respelt;
  if (cell.starts_with(kMinusSign)) {
    cell = respelt = "-" + std::string(cell.substr(kMinusSign.size()));
  } else if (cell.starts_with('+') && !cell.starts_with("+-")) {
    cell.remove_prefix(1);
  }
  if (const size_t comma = cell.find(','); comma != kNone) {
    respelt = std::string(cell);
    respelt[comma] = '.';
    cell = respelt;
  }
  double value;
  const char* end = cell.data() + cell.size();
  const auto result = std::from_chars(cell.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return {};
  return value;
}

bool IsNumber(std::string_view cell) { return ToNumber(cell).has_value(); }

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == kNone;
}

std::optional<bool> ToBoolean(std::string_view cell) {
  if (cell == "True" || cell == "TRUE" || cell == "true") return true;
  if (cell == "False" || cell == "FALSE" || cell == "false") return false;
  return {};
}

bool IsBoolean(std::string_view cell) { return ToBoolean(cell).has_value(); }

float ToFloat32(const Line& line, size_t column, std::string_view cell) {
  const std::optional<double> value = ToNumber(cell);
  if (!value) {
    if (const std::optional<bool> truth = ToBoolean(cell)) return *truth;
    Refuse(line, column, cell, cell.empty() ? "is empty" : "is not a number");
  }
  const auto rounded = static_cast<float>(*value);
  if (std::isinf(rounded) && !std::isinf(*value))
    Refuse(line, column, cell, "is too large for float32");
  if (IsChangedInteger(cell, *value)) {
    Refuse(line, column, cell,
           fmt::format("is an integer that float32 would change to {:.0f}; "
                       "remove or rescale the column, or save it as .npy",
                       rounded));
  }
  return rounded;
}

void Refuse(const Line& line, size_t column, std::string_view cell,
            std::string_view reason) {
  Fail("row {}, column {}: {} {}", line.row, column + 1,
       cell.empty() ? "the cell" : fmt::format("\"{:.40}\"", cell), reason);
}

}  // namespace doppio::io
