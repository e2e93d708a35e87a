#include <nlohmann/json.hpp>

#include "doppio/tests/cli/program.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

using OpsCommand = ProgramTest;

TEST_F(OpsCommand, TheManualIsCurrent) {
  EXPECT_TRUE(Doppio("ops --markdown") ==
              ReadFile(DOPPIO_SOURCE_DIR "/docs/operators.md", 1 << 26))
      << "docs/operators.md is out of date; run scripts/update-manual";
}

TEST_F(OpsCommand, ListsAllOrShowsOne) {
  EXPECT_THAT(Doppio("ops"), AllOf(HasSubstr("Cholesky"), HasSubstr("Relu")));
  EXPECT_THAT(Doppio("ops Cholesky"),
              AllOf(HasSubstr("info"), Not(HasSubstr("Relu"))));
  const auto json = nlohmann::json::parse(Doppio("ops Relu --json"));
  ASSERT_EQ(json.size(), 1);
  EXPECT_EQ(json[0]["name"], "Relu");
  EXPECT_THAT(Doppio("ops Colesky", 1), HasSubstr("did you mean \"Cholesky\""));
}

}  // namespace
}  // namespace doppio
