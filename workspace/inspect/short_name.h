#ifndef DOPPIO_WORKSPACE_INSPECT_SHORT_NAME_H_
#define DOPPIO_WORKSPACE_INSPECT_SHORT_NAME_H_

#include <string>
#include <string_view>

#include "doppio/core/internal/text.h"

namespace doppio::inspect {

inline bool StartsCharacter(char c) { return (c & 0xc0) != 0x80; }

// A printable name for a table or a drawing. Of a long one, the end.
inline std::string ShortName(std::string_view name) {
  constexpr size_t kMostBytes = 120;
  std::string shown = Printable(name);
  if (shown.size() <= kMostBytes) return shown;
  size_t start = shown.size() - kMostBytes;
  while (!StartsCharacter(shown[start])) ++start;
  return "..." + shown.substr(start);
}

}  // namespace doppio::inspect

#endif  // DOPPIO_WORKSPACE_INSPECT_SHORT_NAME_H_
