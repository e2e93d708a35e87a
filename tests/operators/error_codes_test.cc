#include "doppio/tests/operators/error_codes.h"

#include <gtest/gtest.h>

namespace doppio {
namespace {

TEST(BadData, GivesTheCodeOfItsKind) { ExpectErrorCodes(CpuDevice()); }

}  // namespace
}  // namespace doppio
