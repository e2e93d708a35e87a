// Operators that choose between values, element by element.

#include "doppio/core/operator.h"

namespace doppio::elementwise {
namespace {

struct Where {
  bool broadcast_on_rows = false;

  void Describe(Schema& s) {
    s.Doc("X where the condition holds, and else Y. All three broadcast.")
        .Input("condition", "bool", kNoGradient)
        .Input("X")
        .Input("Y")
        .Output("Z")
        .Arg("broadcast_on_rows", &broadcast_on_rows,
             "The condition goes with the first axis of X, not the last.");
  }

  void Expand(Builder& b) const {
    Value condition = b.Op("Cast", {b.input(0)}, {{"to", DType::kBool}});
    condition = b.Op("CastLike", {condition, b.input(1)});
    if (broadcast_on_rows) condition = b.Op("AlignAt", {condition, b.input(1)});
    b.SetOutput(0, b.Formula("c, X, Y -> c ? X : Y",
                             {condition, b.input(1), b.input(2)}));
  }

  template <class T>
  void Reference(In<bool> condition, In<T> x, In<T> y, Result<T> z) const {
    z.Resize(x.shape());
    for (int64_t i = 0; i < z.size(); ++i) {
      const int64_t at = broadcast_on_rows ? i / x.shape().From(1).size()
                                           : i % condition.size();
      z[i] = condition[at] ? x[i] : y[i % y.size()];
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 70);
    s.Add("equal", {Booleans({m, n}), Normal({m, n}), Normal({m, n})});
    s.Add("columns", {Booleans({n}), Normal({m, n}), Normal({})});
    s.Add("rows", {Booleans({m}), Normal({m, n}), Normal({m, n})},
          {{"broadcast_on_rows", 1}});
  }
};

struct Not {
  void Describe(Schema& s) {
    s.Doc("Logical negation.")
        .Input("X", "bool", kNoGradient)
        .Output("Y", "bool", kNoGradient);
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Op("Cast", {b.Formula("X -> !X", b.inputs())},
                        {{"to", DType::kBool}}));
  }

  void Reference(In<bool> x, Result<bool> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) y[i] = !x[i];
  }

  void Examples(Samples& s) const {
    s.Add("vector", {Booleans({s.Size(0, 200)})});
  }
};

struct PRelu {
  enum class Order { kNchw, kNhwc } order = Order::kNchw;

  void Describe(Schema& s) {
    s.Doc("X where it is positive, and else slope * X.")
        .Input("X")
        .Input("slope", "One for each channel, or one for all.")
        .Output("Y")
        .Arg("order", &order, {"NCHW", "NHWC"},
             "Whether channels are axis 1 or the last.");
  }

  void Expand(Builder& b) const {
    const Value slope = b.Op("AlignAt", {b.input(1), b.input(0)},
                             {{"axis", order == Order::kNchw ? 1 : -1}});
    b.SetOutput(
        0, b.Formula("X, slope -> X > 0 ? X : slope * X", {b.input(0), slope}));
  }

  void Reference(In<double> x, In<double> slope, Result<double> y) const {
    y.Resize(x.shape());
    const int64_t inner = order == Order::kNchw ? x.shape().From(2).size() : 1;
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = x[i] > 0 ? x[i] : x[i] * slope[i / inner % slope.size()];
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 3), c = s.Size(1, 20), w = s.Size(1, 9);
    s.Add("channels first", {Normal({n, c, 2, w}), Normal({c})});
    s.Add("channels last", {Normal({n, w, c}), Normal({c})},
          {{"order", "NHWC"}});
    s.Add("shared", {Normal({n, c}), Normal({1})});
    s.Add("wrong shape", {Normal({2, 3}), Normal({2})}).Fails("does not fit");
  }
};

}  // namespace

void RegisterChoices(Registry& r) {
  r.Add<Where>("Where");
  r.Add<Not, bool>("Not");
  r.AddReal<PRelu>("PRelu");
}

}  // namespace doppio::elementwise
