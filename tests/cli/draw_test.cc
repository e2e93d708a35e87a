#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/layers/layers.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

using DrawCommand = LayerTest;

TEST_F(DrawCommand, DrawsLayersAsGroupsAndNamesAsText) {
  layers::Model m;
  m.Output("Y", layers::Dense(3).Named("<b>\"q\"&lt;\\N")(
                    m.Input("X\xff\n", {2, 4})));
  m.Save(folder_.path());
  const std::string draw = "draw net.pbtxt --params weights.npz";
  EXPECT_THAT(
      Doppio(draw),
      AllOf(HasSubstr(R"(label="<b>\"q\"&amp;lt;\\N: Dense<float>")"),
            HasSubstr("subgraph cluster"), HasSubstr(R"("X\\xff\\x0a")"),
            HasSubstr("[2, 4]"), HasSubstr("[2, 3]")));
  EXPECT_THAT(Doppio("draw net.pbtxt"), Not(HasSubstr("[2, 3]")));
  EXPECT_THAT(Doppio(draw + " --output net.png", 1), HasSubstr(".svg"));
  if (std::system("command -v dot >/dev/null") != 0) {
    EXPECT_THAT(Doppio(draw + " --output net.svg", 1),
                HasSubstr("needs Graphviz"));
    return;
  }
  EXPECT_EQ(Doppio(draw + " --output net.svg"), "");
  EXPECT_THAT(
      Read("net.svg"),
      HasSubstr("&lt;b&gt;&quot;q&quot;&amp;lt;\\N: Dense&lt;float&gt;"));
}

TEST_F(DrawCommand, WritesWhatItWouldPrint) {
  const std::string draw = "draw net.pbtxt --params w.npz --shape x=5x2";
  EXPECT_EQ(Doppio(draw + " --output net.dot"), "");
  EXPECT_EQ(Read("net.dot"), Doppio(draw));
  EXPECT_THAT(Read("net.dot"),
              AllOf(StartsWith("digraph"), HasSubstr("[5, 1]")));
}

}  // namespace
}  // namespace doppio
