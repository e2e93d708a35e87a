// Text tables. The first row of numbers shows the separator; the lines above it
// are a title and a header, unless they look like an invalid row of data.

#include <algorithm>
#include <cmath>
#include <locale>
#include <optional>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/table_cells.h"

namespace doppio::io {
namespace {

// In order of preference. The last, which no line holds, gives one column.
constexpr std::string_view kSeparators = ";\t,| \n";

bool IsValue(std::string_view cell) {
  return IsNumber(cell) || IsBoolean(cell);
}

// Whether a cell is more likely a value, invalid or missing, than a name.
bool ResemblesValue(std::string_view cell) {
  if (!cell.empty() && (IsMissing(cell) || cell == "None")) return true;
  const auto is_letter = [](char c) {
    return std::isalpha(c, std::locale::classic()) ||
           static_cast<uint8_t>(c) >= 128;
  };
  const size_t digits =
      std::ranges::count_if(cell, [](char c) { return '0' <= c && c <= '9'; });
  // The digits from U+FF10 on, which East Asian keyboards give.
  const bool is_wide_number =
      cell.size() >= 3 && cell.substr(cell.size() - 3) >= "０" &&
      cell.substr(cell.size() - 3) <= "９" && cell.starts_with("\xEF\xBC");
  return IsNumber(cell) || is_wide_number || cell == "-" || cell == "?" ||
         (digits > 0 && !is_letter(cell[0]) && 2 * digits >= cell.size());
}

// Where the numbers start, and what parts them.
struct Layout {
  size_t first = 0;
  char separator = '\n';
};

// Prefers a separator that the line holds to one that it lacks.
std::optional<char> SeparatorOfNumbers(std::string_view line) {
  const auto fits = [](auto cell) { return cell.empty() || IsValue(cell); };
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

// A column may be named "true", so that is a value only above another boolean.
size_t CountValues(const Cells& cells, const Cells& below) {
  size_t count = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    count += IsBoolean(cells[i]) ? i < below.size() && IsBoolean(below[i])
                                 : ResemblesValue(cells[i]);
  }
  return count;
}

// Whether the cells from `first` on are 0, 1, 2, ..., as pandas names columns
// by default.
bool NumbersColumns(const Cells& cells, size_t first) {
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return cells.size() > first;
}

// The headers that could pass for a row of values: "True,False" above numbers,
// and ",0,1" above row numbers.
bool IsHeaderOfValues(const Cells& cells, const Cells& below) {
  return CountValues(cells, below) == 0 ||
         (cells[0].empty() && IsDigits(below[0]) && NumbersColumns(cells, 1));
}

Layout FindLayout(const std::vector<Line>& lines) {
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::optional<char> separator = SeparatorOfNumbers(lines[i].text);
    if (!separator) continue;
    const Cells cells = Split(lines[i].text, *separator);
    if (i + 1 < lines.size() &&
        IsHeaderOfValues(cells, Split(lines[i + 1].text, *separator))) {
      return {i + 1, *separator};
    }
    // Take in the rows above that are data too, so that they are refused
    // rather than dropped.
    const size_t width = cells.size();
    for (; i > 0; --i) {
      const Cells above = Split(lines[i - 1].text, *separator);
      const size_t values =
          CountValues(above, Split(lines[i].text, *separator));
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
      if (std::ranges::any_of(cells, IsValue)) return {i, separator};
    }
  }
  Fail("the table has no row of numbers");
}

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

// With one column, no neighbour shows that an invalid or empty cell is data.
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
  if (rows.size() < 2 || first.size() < 2 || !NumbersColumns(first, 0)) return;
  if (std::ranges::none_of(Split(rows[1].text, separator), IsDigits)) {
    Refuse(rows[0], 0, rows[0].text,
           "may be data or a header that numbers the columns; remove it, or "
           "write 0 as 0.0");
  }
}

// What a column holds, if it may be row numbers. Filtering and shuffling leave
// those distinct, but not counting up from 0 or 1.
enum class Numbering { kOther, kRepeated, kDistinct, kCounting };

Numbering NumberingOf(std::span<const Line> rows, char separator,
                      size_t column) {
  std::vector<double> numbers;
  bool counting = true, marked = false;
  for (const Line& line : rows) {
    const Cells cells = Split(line.text, separator);
    // Not by digits alone, because R names one row 1e+05.
    const std::optional<double> number =
        column < cells.size() ? ToNumber(cells[column]) : std::nullopt;
    if (!number || *number < 0 || std::fmod(*number, 1) != 0)
      return Numbering::kOther;
    marked |= cells[column].find_first_of(".,") != kNone;
    counting &= numbers.empty() ? *number <= 1 : *number == numbers.back() + 1;
    numbers.push_back(*number);
  }
  if (counting) return Numbering::kCounting;
  if (marked) return Numbering::kOther;
  std::ranges::sort(numbers);
  return std::ranges::adjacent_find(numbers) == numbers.end()
             ? Numbering::kDistinct
             : Numbering::kRepeated;
}

// Whether `column`, the first that is left, holds the row numbers that pandas
// and R write. Refuses one that may as well be data.
bool HoldsRowNumbers(const Line& header_line, std::span<const Line> rows,
                     char separator, size_t column, size_t end) {
  if (column + 1 >= end) return false;
  const Cells header = Split(header_line.text, separator);
  const auto named_from = [&](size_t first, size_t last) {
    return header.size() >= last &&
           std::count(header.begin() + first, header.begin() + last, "") == 0;
  };
  // "Unnamed: 0" is what pandas calls the column once it has read it back.
  // An index of several levels has as many such columns.
  size_t named = column;
  while (named < std::min(end, header.size()) &&
         (header[named].empty() || header[named].starts_with("Unnamed: "))) {
    ++named;
  }
  const bool unnamed = named > column && named < end && named_from(named, end);
  // R's write.table leaves out the name and its separator too.
  const bool one_short = column == 0 && header.size() + 1 == end &&
                         named_from(0, end - 1) &&
                         header_line.row + 1 == rows[0].row;
  if (!unnamed && !one_short) return false;

  // R quotes its row names and no number. Resampled rows get names like "1.1".
  const std::string_view top = Trim(rows[0].text);
  const bool quoted = top.starts_with('"') && !top.ends_with('"');
  if (unnamed && quoted && column == 0) return true;
  const Numbering numbering = NumberingOf(rows, separator, column);
  if (numbering == Numbering::kOther) return false;
  if (unnamed || quoted) {
    if (numbering != Numbering::kRepeated) return true;
  } else if (separator != ' ' && header.size() > 1) {
    if (numbering == Numbering::kCounting) return true;
    if (numbering == Numbering::kRepeated) return false;
  } else if (numbering != Numbering::kCounting || rows.size() < 2) {
    return false;  // One cell, or words between spaces, may be a title.
  }
  Refuse(rows[0], column, Split(rows[0].text, separator)[column],
         "is in a column without a name, which may be data or row numbers; "
         "name every column in the row above, or remove this one");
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
  while (first > 0 && begin < end &&
         HoldsRowNumbers(lines[first - 1], rows, separator, begin, end)) {
    ++begin;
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
      values.push_back(ToFloat32(line, i, cells[i]));
      marks.See(line, i, cells[i]);
    }
  }
  marks.EnforceClear(separator);
  DOPPIO_ENFORCE(!values.empty(), "the table has no row of numbers");
  return Tensor::Of<float>(
      {std::ssize(rows), static_cast<int64_t>(end - begin)}, values);
}

}  // namespace doppio::io
