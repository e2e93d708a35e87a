// Broadcasting made explicit.

#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::elementwise {
namespace {

struct AlignAt {
  int64_t axis = 0;

  void Describe(Schema& s) {
    s.Doc(
         "Gives X axes of extent 1 before and behind, so that it broadcasts to "
         "`like` with its own axes from `axis` "
         "on. An X of one element becomes a scalar. It costs nothing.")
        .Input("X")
        .Input("like",
               "Only its shape matters; without it X must have one element.",
               kShapeOnly | kOptional)
        .Output("Y")
        .Arg("axis", &axis, "An axis of `like`.")
        .Reshapes();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    if (x.size() == 1) return s.SetOutputView(0, 0, {});
    DOPPIO_ENFORCE(s.has_input(1), "a tensor of one element is needed, got {}",
                   x);
    const Shape& like = s.input(1);
    const int first = like.Axis(axis);
    Shape y;
    bool fits = first + x.rank() <= like.rank();
    for (int i = 0; i < like.rank(); ++i) {
      y = y.Append(i >= first && i < first + x.rank() ? x[i - first] : 1);
      fits &= y[i] == 1 || y[i] == like[i];
    }
    DOPPIO_ENFORCE(fits, "{} does not fit {} from axis {} on", x, like, axis);
    s.SetOutputView(0, 0, y);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike", {g.output_grad(0), g.input(0)}));
  }

  void Reference(In<double> x, AnyIn like, Result<double> y) const {
    std::vector<int64_t> dims(x.size() == 1 ? 0 : like.shape().rank(), 1);
    if (!dims.empty())
      std::ranges::copy(x.shape(), dims.begin() + like.shape().Axis(axis));
    y.Resize(Shape(dims));
    std::copy_n(x.data(), x.size(), y.data());
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 5);
    s.Add("middle", {Normal({n}), Normal({2, n, 3})}, {{"axis", -2}});
    s.Add("scalar", {Normal({1, 1})});
    s.Add("wrong shape", {Normal({3}), Normal({2, 3})}).Fails("does not fit");
  }
};

struct Stretch {
  kernels::FormulaProgram program;

  void Plan(Shapes& s, const Shape& y) {
    if (y.size() == s.input(0).size()) return s.SetOutputView(0, 0, y);
    s.SetOutput(0, y);
    if (!s.will_run()) return;
    kernels::Expression identity(1);
    identity.results = {0};
    program = {s.context(), identity, s.dtype(0), {&s.input(0), 1}, y, {true}};
    if (!program.has_kernel()) s.StayOnHost();
  }

  void Run(const Context& ctx, AnyIn x, AnyIn /*shape*/, AnyOut y) const {
    const TensorView from = {.data = const_cast<void*>(x.raw()),
                             .present = true},
                     to = {.data = y.raw(), .present = true};
    kernels::Evaluate(ctx, program, {&from, 1}, {&to, 1});
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.SumLike(g.output_grad(0), g.input(0)));
  }

  template <class T>
  static void Fill(In<T> x, const Shape& shape, Result<T> y) {
    y.Resize(shape);
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = x[reduce::SourceOf(i, shape, x.shape())];
  }
};

struct ExpandLike : Stretch {
  void Describe(Schema& s) {
    s.Doc("X broadcast to the shape of `like`.")
        .Input("X")
        .Input("like", "Only its shape matters.", kShapeOnly)
        .Output("Y")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(Broadcast(s.input(0), s.input(1)) == s.input(1),
                   "{} does not broadcast to {}", s.input(0), s.input(1));
    Plan(s, s.input(1));
  }

  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    Fill(x, like.shape(), y);
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 4), b = s.Size(1, 5), n = s.Size(1, 300);
    s.Add("rows", {Normal({n}), Normal({a, n})});
    s.Add("both ends", {Normal({b, 1}), Normal({a, b, n})});
    s.Add("larger", {Normal({2, 3}), Normal({3})}).Fails("does not broadcast");
  }
};

struct ExpandTo : Stretch {
  void Describe(Schema& s) {
    s.Doc("X broadcast together with a shape.")
        .Input("X")
        .Input("shape", "Integers; -1 keeps the extent of X.", kValue)
        .Output("Y")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    std::vector<int64_t> dims = s.ints(1);
    std::ranges::replace(dims, -1, 1);
    Plan(s, Broadcast(s.input(0), Shape(dims)));
  }

  template <class T>
  void Reference(In<T> x, Indices shape, Result<T> y) const {
    Shape wanted;
    for (int64_t i = 0; i < shape.size(); ++i)
      wanted = wanted.Append(std::abs(shape[i]));
    Fill(x, Broadcast(x.shape(), wanted), y);
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 4), b = s.Size(1, 5), n = s.Size(1, 70);
    s.Add("both ways", {Normal({b, 1}), GivenIntegers({a, 1, n})});
    s.Add("kept", {Normal({n}), GivenIntegers({b, -1})});
    s.Add("wrong shape", {Normal({3}), GivenIntegers({2})}).Fails("[3]");
  }
};

}  // namespace

void RegisterBroadcast(Registry& r) {
  r.AddReal<AlignAt>("AlignAt");
  r.Add<ExpandLike>("ExpandLike");
  r.Add<ExpandTo>("Expand");
}

}  // namespace doppio::elementwise
