#include <sstream>

#include "doppio/tests/cli/layer.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

using DevicesCommand = LayerTest;

TEST_F(DevicesCommand, ListsTheCpuFirstAndOnlyDevicesThatWork) {
  const std::string printed = Doppio("devices");
  EXPECT_THAT(printed, StartsWith("cpu "));
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    EXPECT_THAT(Result("run net.pbtxt --input x.csv --params w.npz --device " +
                       line.substr(0, line.find(' '))),
                ElementsAre(21, 43))
        << line;
  }
}

TEST_F(DevicesCommand, TheFlagOverridesTheVariable) {
  launcher_ = "env DOPPIO_DEVICE=abacus";
  EXPECT_THAT(Doppio("op Relu --input x.csv", 1),
              AllOf(HasSubstr("DOPPIO_DEVICE"), HasSubstr("abacus")));
  EXPECT_THAT(Result("op Relu --input x.csv --device cpu"),
              ElementsAre(1, 2, 3, 4));
}

}  // namespace
}  // namespace doppio
