// The families that make up the default registry and the operators' manual.
// workspace/builtins.cc has the list.

#ifndef DOPPIO_WORKSPACE_OPERATORS_BUILTIN_FAMILIES_H_
#define DOPPIO_WORKSPACE_OPERATORS_BUILTIN_FAMILIES_H_

#include <span>

namespace doppio {

class Registry;

struct OperatorFamily {
  const char* name;  // Of its page in docs/operators/.
  const char* title;
  void (*add)(Registry&);
};

// In the order of the manual.
std::span<const OperatorFamily> BuiltinFamilies();

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_BUILTIN_FAMILIES_H_
