// Sorts operators into the chapters of their manual. An operator's family is
// the one whose function registers it.

#ifndef DOPPIO_WORKSPACE_INSPECT_MANUAL_CHAPTERS_H_
#define DOPPIO_WORKSPACE_INSPECT_MANUAL_CHAPTERS_H_

#include <string_view>
#include <vector>

#include "doppio/core/registry.h"

namespace doppio {

struct ManualChapter {
  const char* name;
  const char* title;
  // Empty for a family. Otherwise it says why these operators stand apart.
  const char* preface = "";
  std::vector<const OperatorKind*> operators = {};  // The registry's, by name.
};

// The families, and then gradient operators, internal ones and those of
// plugins. None is empty.
std::vector<ManualChapter> ManualChapters(const Registry& registry);

// "plugins" for an operator that is not built in.
const char* FamilyOf(std::string_view type);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_MANUAL_CHAPTERS_H_
