// Text tables. The first row of numbers shows the separator; the lines above it
// are a title and a header, unless they look like a spoilt row of data.

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::io {
namespace {

using Cells = std::vector<std::string_view>;
constexpr size_t kNone = std::string_view::npos;

// In order of preference. The last, which no line holds, gives one column.
constexpr std::string_view kSeparators = ";\t,| \n";

struct Line {
  int64_t row;  // From 1, as an editor or a spreadsheet counts.
  std::string_view text;
};

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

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

// Leaves out empty rows and comments. "#N/A" is not a comment. The empty rows
// that are just two quotes go to `quoted`.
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

// A space stands for any run of blanks.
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

// With either decimal mark.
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

// Whether a cell is more likely a value, spoilt or missing, than a name.
bool ResemblesValue(std::string_view cell) {
  for (const char* missing : {"NA", "N/A", "n/a", "null", "NULL", "None"}) {
    if (cell == missing) return true;
  }
  const auto is_letter = [](uint8_t c) { return std::isalpha(c) || c >= 128; };
  const bool is_spreadsheet_error =
      cell == "#N/A" || (cell.starts_with('#') && cell.ends_with('!'));
  const size_t digits =
      std::ranges::count_if(cell, [](char c) { return '0' <= c && c <= '9'; });
  // The digits from U+FF10 on, which East Asian keyboards give.
  const bool is_wide_number =
      cell.size() >= 3 && cell.substr(cell.size() - 3) >= "０" &&
      cell.substr(cell.size() - 3) <= "９" && cell.starts_with("\xEF\xBC");
  return IsNumber(cell) || is_spreadsheet_error || is_wide_number ||
         cell == "-" || cell == "?" ||
         (digits > 0 && !is_letter(cell[0]) && 2 * digits >= cell.size());
}

// Where the numbers start, and what parts them.
struct Layout {
  size_t first = 0;
  char separator = '\n';
};

// Prefers a separator that the line holds to one that it lacks.
std::optional<char> SeparatorOfNumbers(std::string_view line) {
  const auto fits = [](auto cell) { return cell.empty() || IsNumber(cell); };
  for (const char separator : kSeparators) {
    const Cells cells = Split(line, separator);
    // A tab beside a comma is only padding.
    const bool parts =
        cells.size() > 1 && (separator != '\t' || line.find(",\t") == kNone);
    if ((parts || separator == '\n') && std::ranges::all_of(cells, fits)) {
      return separator;
    }
  }
  return {};
}

Layout FindLayout(const std::vector<Line>& lines) {
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::optional<char> separator = SeparatorOfNumbers(lines[i].text);
    if (!separator) continue;
    // Take in the rows above that are data too, so that they are refused
    // rather than dropped.
    const size_t width = Split(lines[i].text, *separator).size();
    for (; i > 0; --i) {
      const Cells above = Split(lines[i - 1].text, *separator);
      const size_t values = std::ranges::count_if(above, ResemblesValue);
      const bool is_data = above.size() == width
                               ? values > 0
                               : above.size() > 1 && 2 * values > above.size();
      if (!is_data) break;
    }
    return {i, *separator};
  }
  // No row is all numbers. Find one worth complaining about.
  for (const char separator : kSeparators) {
    for (size_t i = 0; i < lines.size(); ++i) {
      const Cells cells = Split(lines[i].text, separator);
      if (std::ranges::any_of(cells, IsNumber)) return {i, separator};
    }
  }
  Fail("the table has no row of numbers");
}

[[noreturn]] void Refuse(const Line& line, size_t column, std::string_view cell,
                         std::string_view reason) {
  Fail("row {}, column {}: {} {}", line.row, column + 1,
       cell.empty() ? "the cell" : fmt::format("\"{:.40}\"", cell), reason);
}

// Tells a decimal mark from one that groups thousands, by the whole table.
class Marks {
 public:
  void See(const Line& line, size_t column, std::string_view cell) {
    const auto at =
        std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
    if (forms_.size() <= column) forms_.resize(column + 1);
    forms_[column] |= at == cell.end() ? kPlain : kMarked;
    if (at == cell.end()) return;
    if (mark_ == 0) mark_ = *at, line_ = line, column_ = column, cell_ = cell;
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
  void EnforceClear(char separator) const {
    if (mark_ == 0 || proved_) return;
    const bool mixed = std::ranges::count(forms_, kPlain | kMarked) > 0;
    if (mark_ == (separator == ';' ? ',' : '.') && (separator == ',' || !mixed))
      return;
    Refuse(line_, column_, cell_,
           "may have a decimal mark or a thousands separator; save the table "
           "without grouping, or give this number a fourth decimal");
  }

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

// "1,5" is two cells, or one with a decimal comma.
void EnforceNotOneColumn(std::span<const Line> rows, const Cells& header,
                         bool says_commas) {
  bool doubtful = header.size() == 1 || (header.empty() && !says_commas);
  for (const Line& line : rows) {
    const size_t comma = line.text.find(',');
    if (!IsNumber(Trim(line.text))) return;
    doubtful |= comma != kNone && line.text.substr(comma).starts_with(",0") &&
                line.text.size() > comma + 2;
  }
  if (doubtful && header.size() != 2) {
    Refuse(rows[0], 0, rows[0].text,
           "may be two cells or one with a decimal comma; name both columns in "
           "a header, or use decimal points");
  }
}

// With one column, no neighbour shows that a spoilt or empty cell is data.
void EnforceWholeColumn(std::span<const Line> lines, size_t first,
                        std::span<const Line> quoted) {
  const int64_t top = lines[first - (first > 0)].row;
  // So pandas and Python's csv write a missing value.
  for (const Line& line : quoted) {
    if (line.row > top || first == 0) Refuse(line, 0, "", "is empty");
  }
  if (first < 2 || lines[first - 2].row + 1 < top) return;
  const Line& above = lines[first - 1];
  if (std::ranges::any_of(Split(above.text, ' '), IsNumber)) {
    Refuse(above, 0, above.text,
           "is not a number; if it is the header, put an empty row above it");
  }
}

// By default pandas names the columns 0, 1, 2, ...
void EnforceNoNumberedHeader(std::span<const Line> rows, char separator) {
  const Cells first = Split(rows[0].text, separator);
  if (rows.size() < 2 || first.size() < 2) return;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] != std::to_string(i)) return;
  }
  if (std::ranges::none_of(Split(rows[1].text, separator), IsDigits)) {
    Refuse(rows[0], 0, rows[0].text,
           "may be data or a header that numbers the columns; remove it, or "
           "write 0 as 0.0");
  }
}

}  // namespace

Tensor ParseTable(std::string_view text, bool says_commas) {
  std::vector<Line> quoted;
  const std::vector<Line> lines = SplitLines(text, quoted);
  const auto [first, separator] = FindLayout(lines);
  const std::span<const Line> rows = std::span(lines).subspan(first);
  const Cells header =
      first > 0 ? Split(lines[first - 1].text, separator) : Cells();
  if (separator == ',') EnforceNotOneColumn(rows, header, says_commas);
  if (separator == '\n') EnforceWholeColumn(lines, first, quoted);
  if (header.empty()) EnforceNoNumberedHeader(rows, separator);

  // Columns at the sides with neither a name nor a value are margins.
  size_t begin = kNone, end = 0;
  const auto cover = [&](const Cells& cells) {
    for (size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].empty()) continue;
      begin = std::min(begin, i);
      end = std::max(end, i + 1);
    }
  };
  for (const Line& line : rows) cover(Split(line.text, separator));
  const bool is_title =
      std::ranges::count(header, "") + 1 >= std::ssize(header);
  if (!is_title && header.size() == Split(rows[0].text, separator).size()) {
    cover(header);
  }

  std::vector<float> values;
  Marks marks;
  for (const Line& line : rows) {
    const Cells cells = Split(line.text, separator);
    for (size_t i = begin; i < end; ++i) {
      if (i >= cells.size()) {
        Refuse(line, i, "",
               fmt::format("is missing: the table has {} columns", end));
      }
      const std::optional<double> value = ToNumber(cells[i]);
      if (!value) {
        Refuse(line, i, cells[i],
               cells[i].empty() ? "is empty" : "is not a number");
      }
      values.push_back(static_cast<float>(*value));
      if (std::isinf(values.back()) && !std::isinf(*value)) {
        Refuse(line, i, cells[i], "is too large for float32");
      }
      marks.See(line, i, cells[i]);
    }
  }
  marks.EnforceClear(separator);
  DOPPIO_ENFORCE(!values.empty(), "the table has no row of numbers");
  return Tensor::Of<float>(
      {std::ssize(rows), static_cast<int64_t>(end - begin)}, values);
}

}  // namespace doppio::io
