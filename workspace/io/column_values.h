// The columns of a table as numbers or as classes.

#ifndef DOPPIO_WORKSPACE_IO_COLUMN_VALUES_H_
#define DOPPIO_WORKSPACE_IO_COLUMN_VALUES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/workspace/io/named_table.h"

namespace doppio::io {

struct ColumnContent {
  // From the narrowest. 3.0 is whole, but is not written as an integer.
  enum { kIntegers, kWholeNumbers, kFractions, kText } kind = kIntegers;
  double largest = 0;  // Magnitude.
};

// Only a single column can be text, and only if most of its cells are. Any
// other cell that is no number is a mistake, which ColumnNumbers reports.
ColumnContent ContentOf(const NamedTable& table,
                        const NamedTable::Columns& columns);

// The type that a path states after its columns. None for "" and for "text".
std::optional<DType> StatedType(std::string_view name);

// [rows, columns]. Refuses a number that the type does not hold, where a float
// type may round fractions, and with `may_round` integers too.
Tensor ColumnNumbers(const NamedTable& table,
                     const NamedTable::Columns& columns, DType dtype,
                     bool may_round);

struct ClassRules {
  bool may_add = false;  // New classes follow the others, in sorted order.
  bool takes_any_text = false;  // Such as NA, which is otherwise missing.
};

// int64 [rows]: the place of each cell among the classes.
Tensor ColumnClasses(const NamedTable& table, size_t column,
                     std::vector<std::string>& classes, ClassRules rules);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_COLUMN_VALUES_H_
