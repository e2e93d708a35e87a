// The separator is the one that gives most rows the same number of cells, and
// the header is the first row that fills most of those.

#include "doppio/workspace/io/named_table.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/table_path.h"

namespace doppio::io {
namespace {

size_t CountFilled(const Cells& cells) {
  return cells.size() - std::ranges::count(cells, "");
}

// What the first rows look like under one separator.
struct RowWidths {
  char separator = '\n';
  size_t width = 1;    // The commonest number of cells,
  size_t support = 0;  // the rows that have it,
  size_t filled = 1;   // and the most that one of them fills.
  size_t rows = 0;
};

}  // namespace

// Reads rows, and leaves out empty ones and comments.
class NamedTable::Scanner {
 public:
  // A space stands for any run of blanks, and '\n' gives one column.
  Scanner(std::string_view text, char separator,
          std::deque<std::string>& unescaped)
      : rest_(text), separator_(separator), unescaped_(unescaped) {}

  bool Next(Cells& cells) {
    while (!rest_.empty()) {
      line_ = next_line_;
      const bool starts_as_comment = rest_.starts_with("# ");
      // So pandas and Python's csv write a missing value in one column.
      const bool is_missing = separator_ == '\n' && rest_.starts_with("\"\"");
      cells.clear();
      do {
        cells.push_back(TakeCell());
      } while (TakeSeparator());
      const size_t filled = CountFilled(cells);
      if (is_missing || filled > (starts_as_comment ? 1 : 0)) return true;
    }
    return false;
  }

  RowWidths Sample() {
    constexpr size_t kSampled = 100;
    std::vector<size_t> widths, filled;
    for (Cells cells; widths.size() < kSampled && Next(cells);) {
      widths.push_back(cells.size());
      filled.push_back(CountFilled(cells));
    }
    RowWidths sample = {separator_};
    for (const size_t width : widths) {
      const size_t support = std::ranges::count(widths, width);
      if (support >= sample.support) sample = {separator_, width, support};
    }
    sample.rows = widths.size();
    for (size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == sample.width)
        sample.filled = std::max(sample.filled, filled[i]);
    }
    return sample;
  }

  int64_t line() const { return line_; }  // Where the last row started.
  // The first line with a quote that opens a cell and does not end one, or 0.
  int64_t stray_quote() const { return stray_quote_; }

 private:
  bool EndsCell(char c) const {
    return c == separator_ || c == '\n' || c == '\r' ||
           (separator_ == ' ' && c == '\t');
  }

  void SkipPadding(std::string_view& text) const {
    while (text.starts_with(' ') ||
           (text.starts_with('\t') && separator_ != '\t'))
      text.remove_prefix(1);
  }

  std::string_view TakeCell() {
    SkipPadding(rest_);
    if (rest_.starts_with('"')) {
      const size_t close = ClosingQuote(rest_, 0);
      std::string_view after = rest_.substr(close + 1);
      if (separator_ != ' ') SkipPadding(after);
      if (close != kNone && (after.empty() || EndsCell(after[0])))
        return Unescaped(std::exchange(rest_, after).substr(0, close + 1));
      if (stray_quote_ == 0) stray_quote_ = next_line_;
    }
    size_t end = 0;
    while (end < rest_.size() && !EndsCell(rest_[end])) ++end;
    return Trim(std::exchange(rest_, rest_.substr(end)).substr(0, end));
  }

  std::string_view Unescaped(std::string_view quoted) {
    const std::string_view inner = quoted.substr(1, quoted.size() - 2);
    next_line_ += std::ranges::count(inner, '\n');
    if (inner.find('"') == kNone) return inner;
    return unescaped_.emplace_back(Unquoted(quoted));
  }

  // Otherwise it takes the end of the line.
  bool TakeSeparator() {
    if (separator_ == ' ') SkipPadding(rest_);
    if (!rest_.empty() && rest_[0] != '\n' && rest_[0] != '\r') {
      if (separator_ != ' ') rest_.remove_prefix(1);
      return true;
    }
    if (rest_.starts_with('\r')) rest_.remove_prefix(1);
    if (rest_.starts_with('\n')) rest_.remove_prefix(1);
    ++next_line_;
    return false;
  }

  std::string_view rest_;
  char separator_;
  std::deque<std::string>& unescaped_;
  int64_t line_ = 0, next_line_ = 1, stray_quote_ = 0;
};

NamedTable::NamedTable(std::string bytes) : bytes_(std::move(bytes)) {
  const std::string_view text = AsText(bytes_);
  RowWidths layout;
  for (const char separator : {';', '\t', ',', '|', ' '}) {
    const RowWidths sample = Scanner(text, separator, unescaped_).Sample();
    // Names and text have spaces in them, so those are the last resort.
    if (separator == ' ' && (layout.width > 1 || sample.support < sample.rows))
      break;
    if (sample.width > 1 && sample.support > layout.support) layout = sample;
  }
  separator_ = layout.separator;

  Scanner scanner(text, separator_, unescaped_);
  Cells cells;
  // A title may be padded to the width, and a header may lack its first name.
  const auto is_header = [&] {
    const size_t filled = CountFilled(cells);
    return 2 * (filled + cells[0].empty()) > layout.filled &&
           (cells.size() >= layout.width || filled >= layout.filled ||
            (filled > 2 && filled + 1 == layout.filled));
  };
  do {
    DOPPIO_ENFORCE(scanner.Next(cells), "the table is empty");
  } while (!is_header());
  for (const std::string_view name : cells)
    names_.emplace_back(name.starts_with("Unnamed: ") ? "" : Trim(name));

  const auto enforce_closed_quotes = [&] {
    DOPPIO_ENFORCE(scanner.stray_quote() == 0,
                   "row {}: a cell starts with a quote, and does not end with "
                   "one; within quotes, write \" as \"\"",
                   scanner.stray_quote());
  };
  while (scanner.Next(cells)) {
    enforce_closed_quotes();
    for (size_t i = names_.size(); i < cells.size(); ++i) {
      if (cells[i].empty()) continue;
      Refuse({scanner.line()}, i, cells[i],
             fmt::format("is beyond the header's {} columns; name each column, "
                         "and quote a cell that holds the separator",
                         names_.size()));
    }
    // With cells left out, a wide header could make a small file huge.
    if (cells.size() + 1 < names_.size() && 2 * cells.size() < names_.size()) {
      Refuse(
          {scanner.line(), {}, names_}, cells.size(), "",
          fmt::format("is missing: the table has {} columns", names_.size()));
    }
    cells.resize(names_.size());
    cells_.insert(cells_.end(), cells.begin(), cells.end());
    lines_.push_back(scanner.line());
  }
  enforce_closed_quotes();
  DOPPIO_ENFORCE(rows() > 0, "the table has no rows below its header");
}

bool NamedTable::Has(std::string_view name) const {
  return std::ranges::count(names_, name) > 0;
}

size_t NamedTable::Find(std::string_view name) const {
  const auto count = std::ranges::count(names_, name);
  DOPPIO_ENFORCE(count > 0, ErrorCode::kNotFound,
                 "there is no column \"{}\" (the header has {}){}", name,
                 FirstFew(names_), Suggestion(name, names_));
  DOPPIO_ENFORCE(count == 1, "{} columns have the name \"{}\"", count, name);
  return std::ranges::find(names_, name) - names_.begin();
}

NamedTable::Columns NamedTable::Choose(std::string_view list) const {
  Columns columns;
  for (const std::string& item : SplitOutsideBrackets(list, ',')) {
    const std::vector<std::string> ends = SplitOutsideBrackets(item, ':');
    if (ends.size() != 2 || Has(Unquoted(item))) {
      columns.push_back(Find(Unquoted(item)));
      continue;
    }
    const std::string from = Unquoted(ends[0]), to = Unquoted(ends[1]);
    const size_t first = from.empty() ? 0 : Find(from),
                 last = to.empty() ? names_.size() - 1 : Find(to);
    DOPPIO_ENFORCE(first <= last, "the column \"{}\" comes after \"{}\"", from,
                   to);
    // Those without a name are margins or row numbers.
    for (size_t i = first; i <= last; ++i) {
      if (!names_[i].empty()) columns.push_back(i);
    }
  }
  DOPPIO_ENFORCE(!columns.empty(), "no column has a name");
  return columns;
}

}  // namespace doppio::io
