#include "doppio/workspace/io/table_cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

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

size_t ClosingQuote(std::string_view text, size_t open) {
  size_t at = text.find('"', open + 1);
  while (at != kNone && text.substr(at).starts_with("\"\""))
    at = text.find('"', at + 2);
  return at;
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

bool IsMissing(std::string_view cell) {
  for (const char* missing :
       {"", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "nan", "NaN"}) {
    if (cell == missing) return true;
  }
  return cell.starts_with('#') && cell.ends_with('!');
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
  const bool is_named =
      column < line.names.size() && !line.names[column].empty();
  Fail("row {}, column {}{}: {} {}", line.row, column + 1,
       is_named ? " (" + line.names[column] + ")" : "",
       cell.empty() ? "the cell" : fmt::format("\"{:.40}\"", cell), reason);
}

void Marks::See(const Line& line, size_t column, std::string_view cell) {
  const auto at =
      std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
  if (forms_.size() <= column) forms_.resize(column + 1);
  forms_[column] |= at == cell.end() ? kPlain : kMarked;
  if (at == cell.end()) return;
  if (mark_ == 0) {
    mark_ = *at;
    line_ = line;
    column_ = column;
    cell_ = cell;
  }
  if (*at != mark_) {
    Refuse(line, column, cell,
           fmt::format("has another decimal mark than \"{:.40}\" in row {}",
                       cell_, line_.row));
  }
  if (proved_) return;
  std::string_view whole(cell.begin(), at), fraction(at + 1, cell.end());
  whole.remove_prefix(
      std::min(whole.find_first_of("0123456789"), whole.size()));
  proved_ = !(IsDigits(whole) && whole.size() <= 3 && whole[0] != '0' &&
              IsDigits(fraction) && fraction.size() == 3);
}

// Semicolons go with decimal commas, and all else with points. But 2.000
// above 4 looks like grouping, unless commas between cells rule that out.
void Marks::EnforceClear(char separator) const {
  if (mark_ == 0 || proved_) return;
  const bool mixed = std::ranges::count(forms_, kPlain | kMarked) > 0;
  if (mark_ == (separator == ';' ? ',' : '.') && (separator == ',' || !mixed))
    return;
  Refuse(line_, column_, cell_,
         "may have a decimal mark or a thousands separator; save the table "
         "without grouping, or give this number a fourth decimal");
}

std::string FirstFew(std::vector<std::string> names) {
  constexpr size_t kMostShown = 6;
  if (names.size() <= kMostShown) return names.empty() ? "none" : Join(names);
  const size_t others = names.size() - kMostShown;
  names.resize(kMostShown);
  return fmt::format("{} and {} more", Join(names), others);
}

std::string CsvCell(std::string_view text) {
  const std::optional<double> number = ToNumber(text);
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 &&
                          !(number && std::isfinite(*number));
  std::string cell = is_formula ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  // Another locale would start a cell, and so a formula, at a semicolon.
  const bool is_plain =
      text.find_first_of(",;\t\"\r\n") == kNone && Trim(text) == text;
  return is_plain ? cell : '"' + cell + '"';
}

}  // namespace doppio::io
