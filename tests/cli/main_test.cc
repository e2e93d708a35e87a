#include "doppio/tests/cli/program.h"

namespace doppio {
namespace {

using testing::HasSubstr;

using Program = ProgramTest;

TEST_F(Program, EachCommandHasHelpWithAnExample) {
  for (const std::string command :
       {"bench", "check", "compress", "convert", "devices", "draw", "grad",
        "op", "ops", "quantize", "run", "summary", "tag", "train"}) {
    EXPECT_THAT(Doppio("--help"), HasSubstr(command));
    EXPECT_THAT(Doppio(command + " --help"), HasSubstr("  doppio " + command));
  }
}

TEST_F(Program, SuggestsTheNearestCommandOrFlag) {
  EXPECT_THAT(Doppio("trian", 1), HasSubstr("did you mean \"train\""));
  EXPECT_THAT(Doppio("run net.pbtxt --param w.npz", 1),
              HasSubstr("did you mean \"--params\""));
}

}  // namespace
}  // namespace doppio
