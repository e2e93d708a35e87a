// What PyTorch's exporters write for lists, loops and squeezes.

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio {
namespace {

class OnnxExportedIdioms : public OnnxImport {
 protected:
  void Number(const char* name, int64_t value) {
    Initializer(name, {}, 7).add_int64_data(value);
  }
  void ExtentOf(const char* x, int axis, const char* output) {
    Node("Shape", {x}, output);
    Set("start", axis);
    Set("end", axis + 1);
  }

  // The sequence "parts".
  void SplitX(int axis, int64_t size, int keepdims) {
    Number("size", size);
    Node("SplitToSequence", {"x", "size"}, "parts");
    Set("axis", axis);
    Set("keepdims", keepdims);
  }
  void JoinList(const char* list, int axis, int new_axis) {
    Node("ConcatFromSequence", {list}, "y");
    Set("axis", axis);
    Set("new_axis", new_axis);
  }

  // A loop from "first" to "last", whose body makes "next" from "state", the
  // "row" of x and its number "i".
  template <class Write>
  void ForEachRow(const Write& write) {
    ExtentOf("x", 0, "rows");
    Node("Loop", {"rows", "", "first"}, "last");
    Subgraph("body", {"i", "c", "state"}, {"c", "next"}, [&] {
      Node("Gather", {"x", "i"}, "row");
      write();
    });
  }
  onnx::file::ValueInfo::Type& TypeOfNext() {
    return *graph().mutable_output(1)->mutable_type();
  }

  static void ExpectY(const Tensor& y, const Shape& shape,
                      const std::vector<float>& elements) {
    EXPECT_EQ(y.shape(), shape);
    EXPECT_EQ(y.ToVector<float>(), elements);
  }
};

TEST_F(OnnxExportedIdioms, UnbindDropsItsAxis) {
  Start(2);
  SplitX(1, 1, 0);
  Number("last", -1);
  Node("SequenceAt", {"parts", "last"}, "y");
  ExpectY(Apply({2, 3}, {1, 2, 3, 4, 5, 6}), {2}, {3, 6});
}

TEST_F(OnnxExportedIdioms, UnboundPartsAreJoinedAlongAnotherAxis) {
  Start(3);
  SplitX(1, 1, 0);
  JoinList("parts", 0, 0);
  ExpectY(Apply({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}), {4, 2},
          {1, 2, 5, 6, 3, 4, 7, 8});
}

TEST_F(OnnxExportedIdioms, UnequalPartsOfAnOpenAxisAreAListLikeAnyOther) {
  Start(2);
  SplitX(1, 2, 1);
  Number("zero", 0);
  Node("SequenceErase", {"parts", "zero"}, "rest");
  Node("SequenceInsert", {"rest", "x"}, "list");
  JoinList("list", 1, 0);
  ExpectY(Apply({2, 3}, {1, 2, 3, 4, 5, 6}), {2, 4}, {3, 1, 2, 3, 6, 4, 5, 6});
  ExpectY(Apply({1, 1}, {7}), {1, 1}, {7});
}

TEST_F(OnnxExportedIdioms, AGemmShowsThatASqueezeLeavesTheBatch) {
  Start(2);
  List("zero", {0});
  List("one", {1});
  ExtentOf("x", 0, "batch");
  Node("Equal", {"batch", "one"}, "c");
  Node("If", {"c"}, "h");
  Subgraph("then_branch", {}, {"z"},
           [&] { Node("Squeeze", {"x", "zero"}, "z"); });
  Subgraph("else_branch", {}, {"x"}, [] {});
  Floats("w", {2, 1}, {1, 10});
  Node("Gemm", {"h", "w"}, "y");
  ExpectY(Apply({2, 2}, {1, 2, 3, 4}), {2, 1}, {21, 43});
}

TEST_F(OnnxExportedIdioms, IfsOnEqualExtentsHaveTheRanksOfTheirTakenBranches) {
  Start(1);
  List("zero", {0});
  const auto layer = [&](const std::string& in, const std::string& out) {
    ExtentOf(in.c_str(), 0, (out + "/queries").c_str());
    Node("Greater", {out + "/queries", "keys"}, (out + "/c").c_str());
    Node("If", {out + "/c"}, (out + "/h").c_str());
    Subgraph("then_branch", {}, {in}, [] {});
    Subgraph("else_branch", {}, {"z"},
             [&] { Node("Unsqueeze", {in, "zero"}, "z"); });
    Node("ReduceSum", {out + "/h", "zero"}, out.c_str());
    Set("keepdims", 0);
  };
  ExtentOf("x", 0, "keys");
  layer("x", "hidden");
  layer("hidden", "y");
  ExpectY(Apply({3}, {1, 2, 3}), {3}, {1, 2, 3});
}

TEST_F(OnnxExportedIdioms, ATotalGrowsToTheRankOfItsTerms) {
  Start(2);
  Floats("first", {}, {10});
  ForEachRow([&] {
    Node("Add", {"state", "row"}, "next");
    TypeOfNext().mutable_tensor_type()->mutable_shape()->add_dim();
  });
  Node("Identity", {"last"}, "y");
  ExpectY(Apply({2, 2}, {1, 2, 3, 4}), {2}, {14, 16});
  ExpectY(Apply({0, 2}, {}), {}, {10});
}

TEST_F(OnnxExportedIdioms, LaterStepsReadAListThatBeganEmpty) {
  Start(2);
  Number("zero", 0);
  Number("end", -1);
  Node("SequenceEmpty", {}, "first");
  ForEachRow([&] {
    Node("Greater", {"i", "zero"}, "is_later");
    Node("If", {"is_later"}, "total");
    Subgraph("then_branch", {}, {"z"}, [&] {
      Node("SequenceAt", {"state", "end"}, "before");
      Node("Add", {"before", "row"}, "z");
    });
    Subgraph("else_branch", {}, {"row"}, [] {});
    Node("SequenceInsert", {"state", "total"}, "next");
    auto& element = *TypeOfNext().mutable_sequence_type()->mutable_elem_type();
    element.mutable_tensor_type()->mutable_shape()->add_dim();
  });
  JoinList("last", 0, 1);
  ExpectY(Apply({3, 1}, {1, 2, 3}), {3, 1}, {1, 3, 6});
}

TEST_F(OnnxExportedIdioms, AListThatALoopFillsIsStackedAndHasAGradient) {
  Start(2);
  Floats("w", {2}, {1, 2});
  Node("SequenceConstruct", {"w"}, "first");
  ForEachRow([&] {
    Node("Mul", {"row", "w"}, "product");
    Node("SequenceInsert", {"state", "product"}, "next");
  });
  JoinList("last", 1, 1);
  const Tensor x = Tensor::Of<float>({2, 2}, {3, 4, 5, 6});
  ExpectY(Apply(ReadOnnx(Save()), x), {2, 3}, {1, 3, 5, 2, 8, 12});
  EXPECT_THAT(GradientBy("w", x), testing::ElementsAre(9, 11));
  ExpectY(Apply({0, 2}, {}), {2, 1}, {1, 2});
}

TEST_F(OnnxExportedIdioms, WhatALoopAppendsMayDifferInShape) {
  Start(1);
  Number("one", 1);
  Node("SequenceEmpty", {}, "first");
  ForEachRow([&] {
    Node("CastLike", {"one", "x"}, "step");
    Node("Range", {"step", "row", "step"}, "numbers");
    Node("SequenceInsert", {"state", "numbers"}, "next");
  });
  JoinList("last", 0, 0);
  ExpectY(Apply({3}, {3, 1, 4}), {5}, {1, 2, 1, 2, 3});
}

TEST_F(OnnxExportedIdioms, ASlicesBoundsMayBeSlicesOfOffsets) {
  Start(2);
  List("offsets", {0, 1, 3, 3});
  List("one", {1});
  ExtentOf("x", 1, "bag");
  Node("Add", {"bag", "one"}, "next");
  Node("Add", {"next", "one"}, "third");
  Node("Slice", {"offsets", "bag", "next"}, "start");
  Node("Slice", {"offsets", "next", "third"}, "end");
  Node("Slice", {"x", "start", "end"}, "y");
  ExpectY(Apply({4, 1}, {1, 2, 3, 4}), {2, 1}, {2, 3});
  ExpectY(Apply({3, 2}, {1, 2, 3, 4, 5, 6}), {0, 2}, {});
}

}  // namespace
}  // namespace doppio
