// Text that travels with a model's weights, such as the names of its classes.
// A workspace and an archive hold it as uint8, and an ONNX file as metadata.

#ifndef DOPPIO_WORKSPACE_IO_MODEL_NOTES_H_
#define DOPPIO_WORKSPACE_IO_MODEL_NOTES_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/workspace/io/column_notes.h"
#include "doppio/workspace/workspace.h"

namespace doppio::io {

inline bool IsNote(std::string_view name) {
  return name.starts_with(kColumnNotesPrefix);
}

inline std::vector<std::pair<std::string, std::string>> NotesAsText(
    const Workspace& workspace) {
  std::vector<std::pair<std::string, std::string>> notes;
  for (const std::string& name : workspace.Names()) {
    if (!IsNote(name)) continue;
    const Tensor& text = workspace.Get(name);
    notes.emplace_back(
        name, std::string(static_cast<const char*>(text.raw()), text.bytes()));
  }
  return notes;
}

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_MODEL_NOTES_H_
