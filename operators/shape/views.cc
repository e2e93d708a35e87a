// Operators that leave the elements as they are, and so cost nothing.

#include <algorithm>
#include <bit>
#include <set>

#include "doppio/core/operator.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

struct View {
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike", {g.output_grad(0), g.input(0)}));
  }
};

struct Identity {
  const char* doc = "";
  unsigned flags = 0;

  void Describe(Schema& s) {
    s.Doc(doc).Input("X", "", flags | kNarrow).Output("Y");
    if (flags & kNoGradient) {
      s.NoGradient("it stops gradients");
    } else {
      s.Reshapes();
    }
  }
  void Prepare(Shapes& s) { s.SetOutputView(0, 0, s.input(0)); }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    SameElements(x, x.shape(), y);
  }
  void Examples(Samples& s) const {
    s.Add("on paper", {Given({2}, {1, 0})}).Gives({Given({2}, {1, 0})});
    s.Add("matrix", {Normal({s.Size(0, 5), s.Size(1, 20)})});
  }
};

struct Copy : Identity {
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }
};

struct EnsureLike {
  void Describe(Schema& s) {
    s.Doc(
         "X, which must have the type and shape of `like`. A backward pass "
         "checks the gradients that it is fed with this.")
        .Input("X")
        .Input("like", "Only its type and shape matter.", kShapeOnly)
        .Output("Y")
        .Reshapes();
  }
  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(s.dtype(0) == s.dtype(1) && s.input(0) == s.input(1),
                   "X must be {} {} as `like` is, got {} {}", s.dtype(1),
                   s.input(1), s.dtype(0), s.input(0));
    s.SetOutputView(0, 0, s.input(0));
  }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.output_grad(0));
  }
  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    SameElements(x, like.shape(), y);
  }
  void Examples(Samples& s) const {
    const Shape shape = {s.Size(0, 5), s.Size(1, 9)};
    s.Add("alike", {Normal(shape), Normal(shape)});
    s.Add("other shape", {Normal({2, 3}), Normal({3, 2})}).Fails("[3, 2]");
    s.Add("other type", {Booleans({2}), Integers({2}, 0, 2)}).Fails("got bool");
  }
};

struct BitCast {
  DType to = DType::kInt32;

  void Describe(Schema& s) {
    s.Doc("The bits of X, read as another type of the same width.")
        .Input("X", "", kNarrow | kNoGradient)
        .Output("Y")
        .Arg("to", &to, "The type of Y. It cannot be bool.")
        .NoGradient("bits have none");
  }
  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(SizeOf(to) == SizeOf(s.dtype(0)) && to != DType::kBool,
                   "{} cannot be read as {}", s.dtype(0), to);
    s.SetOutput(0, s.input(0), to);
  }
  void Run(const Context& /*ctx*/, AnyIn x, AnyOut y) const {
    std::copy_n(static_cast<const char*>(x.raw()), x.bytes(),
                static_cast<char*>(y.raw()));
  }
  void Reference(In<float> x, Result<int64_t> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) y[i] = std::bit_cast<int32_t>(x[i]);
  }
  void Examples(Samples& s) const {
    s.Add("floats", {Normal({s.Size(0, 9)}).As(DType::kFloat32)});
    s.Add("wider", {Normal({2}).As(DType::kFloat64)})
        .Fails("cannot be read as");
  }
};

struct ResizeLike : View {
  void Describe(Schema& s) {
    s.Doc("The elements of X in the shape of `like`.")
        .Input("X", "", kNarrow)
        .Input("like", "Of the same size. Only its shape matters.",
               kShapeOnly | kNarrow)
        .Output("Y")
        .Reshapes();
  }
  void Prepare(Shapes& s) { s.SetOutputView(0, 0, s.input(1)); }
  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    SameElements(x, like.shape(), y);
  }
  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 5), n = s.Size(1, 9);
    s.Add("swapped", {Normal({m, n}), Booleans({n, 1, m})});
    s.Add("wrong shape", {Normal({2, 3}), Normal({5})}).Fails("cannot reshape");
  }
};

struct Reshape : View {
  std::optional<Ints> shape;
  bool always_copies = false;

  void Describe(Schema& s) {
    s.Doc(
         "The elements of X in another shape. One extent may be -1, for what "
         "is left over. An extent of 0 is X's own on that axis. If X is empty, "
         "both stand for 0.")
        .Input("X", "", kNarrow)
        .Input("shape", "In place of the argument.", kOptional | kValue)
        .Output("Y")
        .Reshapes()
        .Output("old_shape", "int64, or of the type of `shape`.",
                kOptional | kShapeOnly)
        .Arg("shape", &shape, "The new extents.")
        .Arg("always_copies", &always_copies,
             "Whether 0 is X's own extent even if X is empty, as in ONNX.");
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(s.has_input(1) != shape.has_value(),
                   "give shape either as an argument or as an input");
    s.ExpectRank(1, 1);
    const Shape& x = s.input(0);
    const Ints given = shape ? *shape : s.ints(1);
    const auto text = [&] { return Argument("", given).ToString(); };
    DOPPIO_ENFORCE(std::ranges::count(given, -1) <= 1,
                   "only one extent may be -1, got {}", text());
    Shape y;
    for (const int64_t extent : given) {
      const bool copies =
          extent == 0 && (always_copies || x.size() > 0) && y.rank() < x.rank();
      y = y.Append(copies ? x[y.rank()] : extent == -1 ? 1 : extent);
    }
    if (const auto rest = std::ranges::find(given, -1); rest != given.end()) {
      y = y.With(rest - given.begin(), y.size() > 0 ? x.size() / y.size() : 0);
    }
    DOPPIO_ENFORCE(y.size() == x.size(), "cannot reshape {} to {}", x, text());
    s.SetOutputView(0, 0, y);
    if (!s.wants_output(1)) return;
    s.SetOutputValue(1, Tensor::Of({x.rank()}, Extents(x))
                            .Cast(shape ? DType::kInt64 : s.dtype(1)));
  }

  template <class T>
  void Reference(In<T> x, Indices given, Result<T> y,
                 Result<int64_t> old) const {
    Ints dims = ValuesOr(given, shape.value_or(Ints()));
    int64_t known = 1;
    for (int i = 0; i < std::ssize(dims); ++i) {
      if (dims[i] == 0 && (always_copies || x.size() > 0)) dims[i] = x.dim(i);
      if (dims[i] > 0) known *= dims[i];
    }
    std::ranges::replace(dims, -1, x.size() / known);
    SameElements(x, Shape(dims), y);
    old.Resize({x.shape().rank()});
    std::ranges::copy(x.shape(), old.data());
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 5), b = s.Size(1, 6);
    s.Add("argument", {Normal({a, b, 2})}, {{"shape", {2 * b, a}}});
    s.Add("0 and -1", {Normal({a, b, 2})}, {{"shape", {0, -1}}});
    s.Add("input", {Normal({a, 2, b}), GivenIntegers({-1, b})});
    s.Add("empty", {Normal({2, 0, 3})},
          {{"shape", {0, 0, 3}}, {"always_copies", 1}});
    s.Add("to a scalar", {Normal({1, 1}), GivenIntegers({})});
    s.Add("wrong shape", {Normal({2, 3})}, {{"shape", {4, -1}}})
        .Fails("cannot reshape [2, 3] to [4, -1]");
    s.Add("two unknown", {Normal({4})}, {{"shape", {-1, -1}}})
        .Fails("only one");
    s.Add("no shape", {Normal({4})}).Fails("give shape");
  }
};

struct ExpandDims : View {
  Ints dims;

  void Describe(Schema& s) {
    s.Doc("Inserts axes of extent 1.")
        .Input("X", "", kNarrow)
        .Output("Y")
        .Reshapes()
        .Arg("dims", &dims, "Their places in Y. A repeat counts once.")
        .Required();
  }
  void Prepare(Shapes& s) {
    Shape y = s.input(0);
    for (const int64_t axis : std::set(dims.begin(), dims.end())) {
      DOPPIO_ENFORCE(axis >= 0 && axis <= y.rank(),
                     "cannot insert an axis {} in {}", axis, y);
      y = y.First(axis).Append(1).Concat(y.From(axis));
    }
    s.SetOutputView(0, 0, y);
  }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    Ints extents;
    for (int next = 0;;) {
      if (std::ranges::count(dims, std::ssize(extents)) > 0) {
        extents.push_back(1);
      } else if (next < x.shape().rank()) {
        extents.push_back(x.dim(next++));
      } else {
        return SameElements(x, Shape(extents), y);
      }
    }
  }
  void Examples(Samples& s) const {
    s.Add("ends", {Normal({s.Size(0, 5), s.Size(1, 6)})},
          {{"dims", {3, 0, 0}}});
    s.Add("too far", {Normal({2})}, {{"dims", {2}}}).Fails("cannot insert");
  }
};

struct Squeeze : View {
  std::optional<Ints> dims;
  bool all = false;

  void Describe(Schema& s) {
    s.Doc("Removes axes of extent 1.")
        .Input("X", "", kNarrow)
        .Output("Y")
        .Reshapes()
        .Arg("dims", &dims, "Their places in X. A repeat counts once.")
        .Arg("all", &all, "Removes every such axis, in place of `dims`.");
  }
  void ParseArguments() const {
    DOPPIO_ENFORCE(all != dims.has_value(), "give either dims or all");
  }
  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    std::set<int, std::greater<>> axes;
    for (int axis = 0; all && axis < x.rank(); ++axis) {
      if (x[axis] == 1) axes.insert(axis);
    }
    for (const int64_t axis : dims.value_or(Ints())) axes.insert(x.Axis(axis));
    Shape y = x;
    for (const int axis : axes) {
      DOPPIO_ENFORCE(x[axis] == 1, "axis {} of {} is not of extent 1", axis, x);
      y = y.Without(axis);
    }
    s.SetOutputView(0, 0, y);
  }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    Ints extents = Extents(x.shape());
    for (const int64_t axis : dims.value_or(Ints()))
      extents[x.shape().Axis(axis)] = -1;
    std::erase(extents, all ? 1 : -1);
    SameElements(x, Shape(extents), y);
  }
  void Examples(Samples& s) const {
    s.Add("ends", {Normal({1, s.Size(0, 5), s.Size(1, 6), 1})},
          {{"dims", {0, -1, 0}}});
    s.Add("all", {Normal({1, s.Size(0, 3), 1, 2})}, {{"all", 1}});
    s.Add("neither", {Normal({1})}).Fails("either dims or all");
    s.Add("long", {Normal({2})}, {{"dims", {0}}}).Fails("not of extent 1");
  }
};

struct Flatten : View {
  int64_t axis = 1;

  void Describe(Schema& s) {
    s.Doc("X as a matrix.")
        .Input("X", "", kNarrow)
        .Output("Y")
        .Reshapes()
        .Arg("axis", &axis, "The axes before it make the rows.");
  }
  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    s.SetOutputView(0, 0, {x.First(axis).size(), x.From(axis).size()});
  }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    const int rank = x.shape().rank();
    Ints extents = {1, 1};
    for (int i = 0; i < rank; ++i) {
      extents[i < (axis < 0 ? axis + rank : axis) ? 0 : 1] *= x.dim(i);
    }
    SameElements(x, Shape(extents), y);
  }
  void Examples(Samples& s) const {
    const Shape x = {s.Size(0, 4), 2, s.Size(0, 5)};
    s.Add("default", {Normal(x)});
    s.Add("any axis", {Normal(x)}, {{"axis", s.Size(-3, 3)}});
    s.Add("too far", {Normal({2})}, {{"axis", 2}}).Fails("axis 2");
  }
};

struct FlattenToVec : View {
  void Describe(Schema& s) {
    s.Doc("X as a vector.").Input("X", "", kNarrow).Output("Y").Reshapes();
  }
  void Prepare(Shapes& s) { s.SetOutputView(0, 0, {s.input(0).size()}); }
  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    SameElements(x, {x.size()}, y);
  }
  void Examples(Samples& s) const {
    s.Add("matrix", {Normal({s.Size(0, 5), s.Size(1, 6)})});
  }
};

struct ShapeOf {
  Ints axes;

  void Describe(Schema& s) {
    s.Doc("The extents of X.")
        .Input("X", "", kShapeOnly | kNarrow)
        .Output("shape", "An int64 vector.", kShapeOnly)
        .Arg("axes", &axes, "Which ones; all if none is given.");
  }
  void Prepare(Shapes& s) {
    Ints extents = axes.empty() ? Extents(s.input(0)) : Ints();
    for (const int64_t axis : axes) extents.push_back(s.input(0)[axis]);
    s.SetOutputValue(0, Tensor::Of({std::ssize(extents)}, extents));
  }
  void Reference(AnyIn x, Result<int64_t> y) const {
    y.Resize({axes.empty() ? x.shape().rank() : std::ssize(axes)});
    for (int i = 0; i < y.size(); ++i) y[i] = x.dim(axes.empty() ? i : axes[i]);
  }
  void Examples(Samples& s) const {
    s.Add("on paper", {Normal({2, 0, 3})}).Gives({Given({3}, {2, 0, 3})});
    s.Add("scalar", {Normal({})});
    s.Add("some", {Normal({s.Size(0, 5), 2, 3})}, {{"axes", {2, 0}}});
    s.Add("too far", {Normal({2})}, {{"axes", {1}}}).Fails("axis 1");
  }
};

struct Size {
  void Describe(Schema& s) {
    s.Doc("The number of elements in X.")
        .Input("X", "", kShapeOnly | kNarrow)
        .Output("size", "An int64 scalar.", kShapeOnly);
  }
  void Prepare(Shapes& s) {
    s.SetOutputValue(0, Tensor::Scalar(s.input(0).size()));
  }
  void Reference(AnyIn x, Result<int64_t> y) const {
    y.Resize({});
    y[0] = x.size();
  }
  void Examples(Samples& s) const {
    s.Add("on paper", {Normal({2, 3})}).Gives({Given({}, {6})});
    s.Add("matrix", {Normal({s.Size(0, 5), s.Size(1, 6)})});
  }
};

}  // namespace

void RegisterViews(Registry& r) {
  r.Add<Copy>("Copy", {{"X under another name."}});
  r.Add<Copy>("Alias", {{"The same as Copy: a later write to one of the two "
                         "blobs does not change the other."}});
  r.Add<Identity>(
      "StopGradient",
      {"X, as a constant: no gradient flows back through it.", kNoGradient});
  r.Add<EnsureLike>("EnsureLike");
  r.Add<BitCast, float>("BitCast");
  r.Add<ResizeLike>("ResizeLike");
  r.Add<Reshape>("Reshape");
  r.Add<ExpandDims>("ExpandDims");
  r.Add<Squeeze>("Squeeze");
  r.Add<Flatten>("Flatten");
  r.Add<FlattenToVec>("FlattenToVec");
  r.Add<ShapeOf>("Shape");
  r.Add<Size>("Size");
}

}  // namespace doppio::shape
