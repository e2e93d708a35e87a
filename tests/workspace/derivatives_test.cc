// Jacobians, forward derivatives and Hessians, against values from paper.

#include <gmock/gmock.h>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// y[t] = h x[0] ... x[t], and `last` is the last of them.
class Derivatives : public testing::Test {
 protected:
  Derivatives() {
    ws_.Feed("h", Tensor::Scalar(1.0));
    ws_.Feed("x", Tensor::Of<double>({3}, {2, 3, 5}));
    ws_.Feed("unused", Tensor::Of<double>({2}, {1, 1}));
    ws_.Feed("x_tangent", Tensor::Of<double>({3}, {1, 10, 100}));
    ws_.Feed("h_tangent", Tensor::Scalar(1000.0));
  }

  std::vector<double> Result(const NetDef& net, const char* name,
                             const Shape& shape) {
    ws_.Run(ParseNet(NetAsText(net)));
    EXPECT_EQ(ws_.Get(name).shape(), shape);
    return ws_.Get(name).ToVector<double>();
  }

  const NetDef net_ = ParseNet(R"(
    external_input: ["h", "x", "unused"]
    op { type: "Scan" input: ["h", "x"] output: ["last", "y"] arg { name: "num_carried" i: 1 }
      arg { name: "body" n { external_input: ["p", "row"] external_output: ["p", "p"]
        op { type: "Mul" input: ["p", "row"] output: "p" } } } })");
  Workspace ws_;
};

TEST_F(Derivatives, AJacobianHasTheResultsShapeAndThenTheVariables) {
  const NetDef net = WithJacobian(net_, "y", {{"x"}, {"h", "J"}, {"unused"}});
  EXPECT_THAT(Result(net, "x_grad", {3, 3}),
              ElementsAre(1, 0, 0, 3, 2, 0, 15, 10, 6));
  EXPECT_THAT(Result(net, "J", {3}), ElementsAre(2, 6, 30));
  EXPECT_THAT(Result(net, "unused_grad", {3, 2}), testing::Each(0));
  EXPECT_THAT(Result(WithJacobian(net_, "last", {{"h"}}), "h_grad", {}),
              ElementsAre(30));
  EXPECT_THAT(Result(WithJacobian(net_, "x", {{"x"}}), "x_grad", {3, 3}),
              ElementsAre(1, 0, 0, 0, 1, 0, 0, 0, 1));
  ws_.Feed("x", Tensor::Of<double>({0}, {}));
  EXPECT_THAT(Result(net, "unused_grad", {0, 2}), ElementsAre());
}

TEST_F(Derivatives, AForwardDerivativeMovesAllVariablesAtOnce) {
  const NetDef net =
      WithForwardDerivative(net_, {{"y"}, {"unused", "still"}}, {{"x"}, {"h"}});
  EXPECT_THAT(Result(net, "y_tangent", {3}), ElementsAre(2001, 6023, 30715));
  EXPECT_THAT(Result(net, "still", {2}), ElementsAre(0, 0));
  EXPECT_THAT(net.external_input(), testing::Contains("x_tangent"));
}

TEST_F(Derivatives, AHessianAndItsProductAgree) {
  const NetDef hessian = WithHessian(net_, "last", {{"x"}, {"h"}});
  EXPECT_THAT(Result(hessian, "x_hessian", {3, 3}),
              ElementsAre(0, 5, 3, 5, 0, 2, 3, 2, 0));
  EXPECT_THAT(Result(hessian, "h_hessian", {}), ElementsAre(0));
  const NetDef product = WithHessianVectorProduct(net_, "last", {{"x"}, {"h"}});
  EXPECT_THAT(Result(product, "x_hvp", {3}), ElementsAre(15350, 10205, 6023));
  EXPECT_THAT(Result(product, "h_hvp", {}), ElementsAre(715));
}

TEST_F(Derivatives, TheyCompose) {
  const NetDef mixed = WithJacobian(WithJacobian(net_, "y", {{"h"}}), "h_grad",
                                    {{"x", "mixed"}});
  EXPECT_THAT(Result(mixed, "mixed", {3, 3}),
              ElementsAre(1, 0, 0, 3, 2, 0, 15, 10, 6));
}

TEST_F(Derivatives, WrongNamesAreRefused) {
  EXPECT_THAT(ErrorOf([&] { WithHessian(net_, "lost", {{"x"}}); }),
              HasSubstr("\"last\""));
  EXPECT_THAT(ErrorOf([&] { WithJacobian(net_, "y", {{"x", "h"}}); }),
              HasSubstr("is taken"));
}

}  // namespace
}  // namespace doppio
