// The steps of Einsum that need ranks, which its expansion cannot see.

#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/einsum/equation.h"
#include "doppio/operators/einsum/plain.h"
#include "doppio/operators/kernels/copy.h"

namespace doppio::einsum {
namespace {

struct EinsumShape {
  std::string text;
  Equation equation;

  void Describe(Schema& s) {
    s.Doc("The shape of Einsum's result. It costs nothing.")
        .Input("X", "Only their shapes matter.", kVariadic | kShapeOnly)
        .Output("shape", "An int64 vector.", kShapeOnly)
        .Arg("equation", &text,
             "As for Einsum. In the result, labels in parentheses make one "
             "axis, and `()` is an axis of extent 1.")
        .Required();
  }

  void ParseArguments() {
    equation = Equation::Parse(text, Equation::Extension::kGroups);
  }

  std::vector<int64_t> ExtentsFor(const std::vector<Shape>& operands) const {
    const SizedEquation sized(equation, operands);
    const Shape shape = sized.ShapeOf(sized.result);
    return {shape.begin(), shape.end()};
  }

  void Prepare(Shapes& s) const {
    std::vector<Shape> operands;
    for (int i = 0; i < s.num_inputs(); ++i) operands.push_back(s.input(i));
    const std::vector<int64_t> extents = ExtentsFor(operands);
    s.SetOutputValue(0, Tensor::Of({std::ssize(extents)}, extents));
  }

  void Reference(Each<AnyIn> x, Result<int64_t> y) const {
    std::vector<Shape> operands;
    for (int i = 0; i < x.size(); ++i) operands.push_back(x[i].shape());
    const std::vector<int64_t> extents = ExtentsFor(operands);
    y.Resize({std::ssize(extents)});
    for (int64_t i = 0; i < y.size(); ++i) y[i] = extents[i];
  }

  void Examples(Samples& s) const {
    s.Add("groups", {Normal({2, 1, 3}), Normal({4, 5})},
          {{"equation", "...i,...j->...()(ij)"}})
        .Gives({Given({4}, {2, 4, 1, 15})});
    s.Add("implicit", {Normal({0, 2, 3})}, {{"equation", "baC"}})
        .Gives({Given({3}, {3, 2, 0})});
    s.Add("open group", {Normal({2})}, {{"equation", "i->(i"}}).Fails("lacks");
  }
};

struct EinsumTranspose {
  std::string text;
  Equation equation;
  kernels::CopyPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "Permutes axes by their labels, as in `i...j->...ji`. A letter that X "
         "has twice reads a diagonal. One that Y has twice writes a diagonal, "
         "with zeros around it.")
        .Input("X")
        .Output("Y")
        .Arg("equation", &text, "With the same labels on both sides.")
        .Required()
        .OnDevice();
  }

  void ParseArguments() {
    equation = Equation::Parse(text, Equation::Extension::kRepeats);
    equation.EnforceOperands(1);
    for (const char label : equation.operands[0]) {
      DOPPIO_ENFORCE(HasLabel(equation.result, label),
                     "\"{}\" must have the same labels on both sides", text);
    }
  }

  // A step along a diagonal is one along each of its axes.
  static int64_t StrideOf(char label, const std::string& term,
                          const Shape& shape) {
    const std::vector<int64_t> strides = kernels::StridesOf(shape);
    int64_t sum = 0;
    for (size_t axis = 0; axis < term.size(); ++axis)
      sum += term[axis] == label ? strides[axis] : 0;
    return sum;
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    const SizedEquation sized(equation, {&x, 1});
    const std::string &from = sized.operands[0], &to = sized.result;
    const Shape y = sized.ShapeOf(to);
    std::vector<kernels::CopyAxis> loops;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      const char label = to[axis];
      if (to.find(label) != axis) continue;
      loops.push_back({sized.extents.at(label), StrideOf(label, from, x),
                       StrideOf(label, to, y)});
    }
    plan = {s.dtype(0), loops};
    if (x.size() == plan.size && y.size() == plan.size &&
        plan.column.extent >= plan.size) {
      s.SetOutputView(0, 0, y);
    } else {
      s.SetOutput(0, y);
    }
  }

  void Run(const Context& ctx, AnyIn x, AnyOut y) const {
    static constexpr Complex128
        kZero;  // All its bytes are, so it suits any type.
    if (y.size() > plan.size)
      kernels::Fill(ctx, y.dtype(), &kZero, y.raw(), y.size());
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    const Equation back = {{equation.result}, equation.operands[0]};
    g.SetInputGrad(0, g.Op("EinsumTranspose", {g.output_grad(0)},
                           {{"equation", back.ToString()}}));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    PlainEinsum<T>(equation, {x}, y);
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(0, 20);
    const auto add = [&](std::string_view labels, const Sample& x) -> Example& {
      return s.Add(labels, {x}, {{"equation", labels}});
    };
    add("i->ii", Given({2}, {1, 2})).Gives({Given({2, 2}, {1, 0, 0, 2})});
    add("i...j->...ji", Normal({m, 2, 3, n}));
    add("iji->ij", Normal({n, m, n}));
    add("iij->jij", Normal({m, m, n}));
    add("...->...", Normal({}));
    add("ij->i", Normal({2, 2})).Fails("same labels");
  }
};

}  // namespace

void RegisterLabelledAxes(Registry& r) {
  r.AddRealAndComplex<EinsumShape>("EinsumShape");
  r.AddRealAndComplex<EinsumTranspose>("EinsumTranspose");
}

}  // namespace doppio::einsum
