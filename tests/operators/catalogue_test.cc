// Every built-in operator through every check.

#include "doppio/workspace/check/assertions.h"

namespace doppio {
namespace {

DOPPIO_CHECK_OPERATORS(Catalogue, {.seeds = 2});

}  // namespace
}  // namespace doppio
