// Every built-in operator through every check.

#include "doppio/workspace/check/assertions.h"

namespace doppio {
namespace {

#ifdef __SANITIZE_ADDRESS__
// The other checks run much the same code, many more times.
DOPPIO_CHECK_OPERATORS(Catalogue, {.checks = {Check::kContract}});
#else
DOPPIO_CHECK_OPERATORS(Catalogue, {.seeds = 2});
#endif

}  // namespace
}  // namespace doppio
