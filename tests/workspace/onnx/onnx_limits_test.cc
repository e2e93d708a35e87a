// Files that would take the importer's stack, time or memory.

#include <string>
#include <vector>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/import.h"

namespace doppio {
namespace {

class OnnxLimits : public OnnxImport {
 protected:
  static constexpr int kDeepest = onnx::Functions::kDeepest;

  OnnxLimits() { Start(1); }

  void Call(const std::string& function, const char* input = "x",
            const char* output = "y") {
    Node(function.c_str(), {input}, output);
  }

  // Turns the nodes so far into a function from x to y.
  void EndFunction(const std::string& name) {
    onnx::file::Function& function = *model_.add_functions();
    function.set_name(name);
    function.add_input("x");
    function.add_output("y");
    function.mutable_node()->Swap(graph().mutable_node());
  }

  // Moves the nodes so far into so many Ifs, whose conditions hold.
  void NestInIfs(int count) {
    for (int i = 0; i < count; ++i) {
      onnx::file::Graph branch;
      branch.mutable_node()->Swap(graph().mutable_node());
      *branch.add_value_info() = graph().input(0);
      branch.add_output()->set_name("y");
      Node("OptionalHasElement", {"x"}, "yes");
      Node("If", {"yes"}, "y");
      Attribute("then_branch", 5).mutable_g()->Swap(&branch);
    }
  }

  // Moves them to the bottom of so many functions, each of which calls the next
  // once or twice.
  void NestInCalls(int count, bool twice = false) {
    for (int i = 0; i < count; ++i) {
      const std::string name = fmt::format("F{}", model_.functions_size());
      EndFunction(name);
      if (twice) Call(name, "x", "h");
      Call(name, twice ? "h" : "x");
    }
  }

  void ExpectRefusal(const std::string& words) {
    EXPECT_THAT(Refusal(), testing::HasSubstr(words));
  }
  void ExpectNegation() {
    EXPECT_EQ(Apply({1}, {3}).ToVector<float>(), std::vector<float>{-3});
  }
};

TEST_F(OnnxLimits, RefusesAFunctionThatCallsItself) {
  Call("F");
  EndFunction("F");
  Call("F");
  ExpectRefusal("the function F calls itself");
}

TEST_F(OnnxLimits, RefusesAFunctionThatCallsItselfThroughOthers) {
  Call("F2");
  NestInCalls(3);
  ExpectRefusal("the function F2 calls itself");
}

TEST_F(OnnxLimits, RefusesAFunctionThatCallsItselfFromASubgraph) {
  Call("F0");
  NestInIfs(2);
  NestInCalls(1);
  ExpectRefusal("the function F0 calls itself");
}

TEST_F(OnnxLimits, FunctionsNestUpToTheLimit) {
  Call("Neg");
  NestInCalls(kDeepest);
  ExpectNegation();
  for (const int more : {1, 20'000}) {
    NestInCalls(more);
    ExpectRefusal("nested more than 32 deep");
  }
}

// Protobuf gives up on the deepest of these.
TEST_F(OnnxLimits, SubgraphsNestUpToTheLimit) {
  Call("Neg");
  NestInIfs(kDeepest);
  ExpectNegation();
  for (const int more : {1, 200}) {
    NestInIfs(more);
    ExpectRefusal("nested more than 32 deep");
  }
}

TEST_F(OnnxLimits, FunctionsAndSubgraphsCountTogether) {
  Call("Neg");
  for (int i = 0; i < kDeepest / 2; ++i) {
    NestInIfs(1);
    NestInCalls(1);
  }
  ExpectNegation();
  NestInIfs(1);
  ExpectRefusal("nested more than 32 deep");
}

TEST_F(OnnxLimits, AFunctionCountsAtItsDeepestCall) {
  Call("Neg");
  NestInCalls(kDeepest + 1);
  Call("F9", "x", "shallow");
  graph().mutable_node()->SwapElements(0, 1);
  ExpectRefusal("nested more than 32 deep");
}

TEST_F(OnnxLimits, RefusesFunctionsThatExpandToTooManyNodes) {
  Call("Neg");
  NestInCalls(kDeepest, true);
  ExpectRefusal("its functions expand to more than 250000 nodes");
}

TEST_F(OnnxLimits, RefusesFunctionsThatExpandToTooManyBytes) {
  Node("Constant", {}, "y");
  SetList("value_ints", Ints(1 << 16, -1));
  NestInCalls(12, true);
  ExpectRefusal("or 1073741824 bytes");
}

TEST_F(OnnxLimits, ALoopOutlivesARefusedNodeThatNothingReads) {
  List("axes", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  Node("Scan", {"x"}, "y");
  Set("num_scan_inputs", 1);
  subgraph_ = Attribute("body", 5).mutable_g();
  graph().add_input()->set_name("row");
  graph().add_output()->set_name("row");
  Node("Unsqueeze", {"row", "axes"}, "unread");
  ExpectRefusal("node 0 Scan: body: node 0 Unsqueeze: a tensor must have");
}

TEST_F(OnnxLimits, SliceCountsItsStartsBeforeItListsTheirAxes) {
  List("sizes", {int64_t{1} << 40});
  Node("Split", {"x", "sizes"}, "list");
  Node("Slice", {"x", "list", "list"}, "y");
  ExpectRefusal("there are 1099511627776 starts for 1 axes");
}

TEST_F(OnnxLimits, ALongNameIsNotRepeatedForEachNodeOfAFunction) {
  const std::string name(100'000, 'n');
  Call("Neg");
  NestInCalls(7, true);
  node_->set_output(0, name);
  node_->set_name(name);
  Call("Neg", name.c_str());
  EXPECT_LT(ReadOnnx(Save()).net.ByteSizeLong(), 4 * name.size());
  model_.mutable_functions(0)->mutable_node(0)->set_input(0, "undefined");
  EXPECT_LT(Refusal().size(), name.size());
}

TEST_F(OnnxLimits, RefusesATranslationThatOutgrowsItsFile) {
  const std::string name(1 << 20, 'n');
  Node("Concat", std::vector<std::string>(2000, "x"), "y");
  Set("axis", 0);
  NestInCalls(1);
  graph().mutable_input(0)->set_name(name);
  node_->set_input(0, name);
  EXPECT_THAT(Refusal(), testing::EndsWith("m.onnx: its translation grows past "
                                           "33554432 operands and elements"));
}

}  // namespace
}  // namespace doppio
