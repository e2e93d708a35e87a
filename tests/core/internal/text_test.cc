#include "doppio/core/internal/text.h"

#include <gmock/gmock.h>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/inspect/benchmark.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio {
namespace {

TEST(Printable, SpellsOutControlsAndWhatIsNotUtf8) {
  for (const auto& [text, shown] : {
           std::pair("größe/重み 😀 a\\b", "größe/重み 😀 a\\b"),
           {"\x1b[2J\r\n\t\x7f", R"(\x1b[2J\x0d\x0a\x09\x7f)"},
           {"\xc2\x9b|\x9b|\xc2\xa0", "\\xc2\\x9b|\\x9b|\xc2\xa0"},
           {"\xc0\x9b|\xe0\x82\x9b", R"(\xc0\x9b|\xe0\x82\x9b)"},
           {"\xed\xa0\x80|\xf4\x90\x80\x80",
            R"(\xed\xa0\x80|\xf4\x90\x80\x80)"},
           {"\xe2\x1b|\xe2\x82", R"(\xe2\x1b|\xe2\x82)"},
       }) {
    EXPECT_EQ(Printable(text), shown);
    EXPECT_EQ(Printable(shown), shown);
  }
}

TEST(Printable, CoversErrorsButKeepsTheirLines) {
  EXPECT_EQ(ErrorOf([] { InContext("a\x1b", [] { Fail("{}\nc", "b\a"); }); }),
            "a\\x1b: b\\x07\nc");
  Mistakes mistakes;
  mistakes.Add("\x1b");
  EXPECT_EQ(ErrorOf([&] { mistakes.ThrowIfAny(); }), "\\x1b");
}

TEST(Printable, CoversWhatTheLibraryShowsOfANet) {
  const std::string name = "y\x1b[2J\xc2\x9b";
  const NetDef net = MakeNet(
      {MakeOperator("Relu", {"x"}, {name}), MakeOperator("Print", {name}, {})},
      {name});
  Workspace workspace;
  workspace.Feed("x", Tensor::Of<float>({1}, {1}));
  Net runner(workspace, net);
  testing::internal::CaptureStderr();
  runner.Run();
  Timing timing;
  timing.steps = runner.Profile();
  for (const std::string& text :
       {testing::internal::GetCapturedStderr(), TimingAsText(timing),
        Summarize(net, workspace).ToString(), NetAsDot(net, workspace),
        ErrorOf([&] { workspace.Fetch(name + "z"); })}) {
    EXPECT_THAT(text, testing::HasSubstr("x1b[2J"));
    EXPECT_EQ(text.find_first_of("\x1b\x9b"), std::string::npos);
  }
}

}  // namespace
}  // namespace doppio
