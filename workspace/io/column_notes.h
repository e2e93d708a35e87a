// What a model remembers of the table that it was trained on.

#ifndef DOPPIO_WORKSPACE_IO_COLUMN_NOTES_H_
#define DOPPIO_WORKSPACE_IO_COLUMN_NOTES_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/workspace/workspace.h"

namespace doppio::io {

// With an input's name, this names the blob that holds its notes.
inline constexpr std::string_view kColumnNotesPrefix = "doppio/classes/";

struct ColumnNotes {
  // Both throw. The tensor is uint8, and holds a JSON object with these fields.
  static ColumnNotes From(const Tensor& tensor);
  Tensor ToTensor() const;

  std::vector<std::string> columns;
  std::string type = {};                  // If the path stated one.
  std::vector<std::string> classes = {};  // Of a column of text.
  // The blob that the loss compares with those. If it has one number for two
  // classes, one above `threshold` means the second.
  std::string scores = {};
  double threshold = 0;
};

// Drops the classes of all notes whose `scores` are chosen.
void ForgetClasses(Workspace& workspace,
                   const std::function<bool(const std::string&)>& is_chosen);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_COLUMN_NOTES_H_
