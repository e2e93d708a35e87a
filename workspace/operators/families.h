// The operators that need nets, files or whole blobs.

#ifndef DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_
#define DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_

namespace doppio {

class Registry;

void RegisterControlFlow(Registry& r);
void RegisterFiles(Registry& r);
void RegisterCollectives(Registry& r);
void RegisterPrint(Registry& r);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_
