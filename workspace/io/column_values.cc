#include "doppio/workspace/io/column_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::io {
namespace {

std::optional<double> NumberOrBoolean(std::string_view cell) {
  if (const std::optional<bool> truth = ToBoolean(cell)) return *truth;
  return ToNumber(cell);
}

// By the digits, since a double would round those beyond 2^53.
std::optional<int64_t> WrittenInteger(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  int64_t value = 0;
  const char* end = cell.data() + cell.size();
  const auto result = std::from_chars(cell.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return {};
  return value;
}

bool IsExactlyWhole(double value) {
  return std::abs(value) <= 0x1p53 && value == std::floor(value);
}

// Stores the cell at `to`, and returns why it cannot, if so.
std::string StoreNumber(std::string_view cell, DType dtype, bool may_round,
                        void* to) {
  const std::optional<double> value = NumberOrBoolean(cell);
  if (!value) return cell.empty() ? "is empty" : "is not a number";
  std::optional<int64_t> integer = WrittenInteger(cell);
  if (IsFloat(dtype)) {
    double stored = 0;
    CastElements(DType::kFloat64, &*value, dtype, to, 1);
    CastElements(dtype, to, DType::kFloat64, &stored, 1);
    if (std::isinf(stored) && !std::isinf(*value))
      return fmt::format("is too large for {}", dtype);
    if (may_round || !integer ||
        (stored < 0x1p63 && static_cast<int64_t>(stored) == *integer))
      return "";
    return fmt::format(
        "is an integer that {0} would change to {1:.0f}; to allow that, choose "
        "the columns as in FILE[a:b]:{0}",
        dtype, stored);
  }
  if (!integer && IsExactlyWhole(*value)) integer = *value;
  if (integer) {
    int64_t stored = 0;
    CastElements(DType::kInt64, &*integer, dtype, to, 1);
    CastElements(dtype, to, DType::kInt64, &stored, 1);
    if (stored == *integer && (stored >= 0 || KindOf(dtype) == 'i')) return "";
  }
  return fmt::format("is not a value of {}", dtype);
}

}  // namespace

ColumnContent ContentOf(const NamedTable& table,
                        const NamedTable::Columns& columns) {
  ColumnContent content;
  int64_t texts = 0, numbers = 0;
  for (int64_t row = 0; row < table.rows(); ++row) {
    for (const size_t column : columns) {
      const std::string_view cell = Trim(table.Cell(row, column));
      const std::optional<double> value = NumberOrBoolean(cell);
      texts += !value && !IsMissing(cell);
      if (!value) continue;
      ++numbers;
      content.largest = std::max(content.largest, std::abs(*value));
      if (WrittenInteger(cell) || IsBoolean(cell)) continue;
      content.kind = std::max(content.kind, IsExactlyWhole(*value)
                                                ? ColumnContent::kWholeNumbers
                                                : ColumnContent::kFractions);
    }
  }
  if (columns.size() == 1 && texts > numbers)
    content.kind = ColumnContent::kText;
  return content;
}

std::optional<DType> StatedType(std::string_view name) {
  if (name.empty() || name == "text") return {};
  std::vector<std::string> names = {"text"};
  for (int i = 0; i < kNumDTypes; ++i) {
    if (names.emplace_back(Name(static_cast<DType>(i))) == name)
      return static_cast<DType>(i);
  }
  Fail("the type \"{}\" is none of {}", name, Join(names));
}

Tensor ColumnNumbers(const NamedTable& table,
                     const NamedTable::Columns& columns, DType dtype,
                     bool may_round) {
  Tensor tensor(dtype, {table.rows(), std::ssize(columns)});
  char* to = static_cast<char*>(tensor.raw());
  Marks marks;
  for (int64_t row = 0; row < table.rows(); ++row) {
    const Line line = table.LineOf(row);
    for (const size_t column : columns) {
      const std::string_view cell = Trim(table.Cell(row, column));
      const std::string reason = StoreNumber(cell, dtype, may_round, to);
      if (!reason.empty()) Refuse(line, column, cell, reason);
      marks.See(line, column, cell);
      to += SizeOf(dtype);
    }
  }
  marks.EnforceClear(table.separator());
  return tensor;
}

Tensor ColumnClasses(const NamedTable& table, size_t column,
                     std::vector<std::string>& classes, ClassRules rules) {
  constexpr int64_t kNew = -1;
  std::map<std::string, int64_t, std::less<>> numbers;
  for (int64_t i = 0; i < std::ssize(classes); ++i) numbers[classes[i]] = i;
  for (int64_t row = 0; row < table.rows(); ++row) {
    const std::string_view cell = Trim(table.Cell(row, column));
    if (numbers.contains(cell)) continue;
    const auto refuse = [&](std::string_view reason) {
      Refuse(table.LineOf(row), column, cell, reason);
    };
    if (cell.empty()) refuse("is empty");
    if (!rules.may_add) {
      refuse(fmt::format("is not a class of the training data ({}){}",
                         FirstFew(classes), Suggestion(cell, classes)));
    }
    if (IsMissing(cell) && !rules.takes_any_text) {
      refuse(
          "is a missing value; if it is a class, choose the column as in "
          "FILE[name]:text");
    }
    numbers.emplace(cell, kNew);
  }
  for (auto& [name, number] : numbers) {
    if (number != kNew) continue;
    number = std::ssize(classes);
    classes.push_back(name);
  }
  Tensor tensor(DType::kInt64, {table.rows()});
  int64_t row = 0;
  for (int64_t& label : tensor.values<int64_t>())
    label = numbers.find(Trim(table.Cell(row++, column)))->second;
  return tensor;
}

}  // namespace doppio::io
