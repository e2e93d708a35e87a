// Fills whose values are given.

#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/fill/filler.h"
#include "doppio/operators/kernels/copy.h"

namespace doppio::fill {
namespace {

// An argument's numbers as a vector of `type`. Integers must fit.
Tensor Numbers(const Argument& argument, DType type) {
  using Kind = Argument::Kind;
  const Kind kind = argument.kind();
  DOPPIO_ENFORCE(kind != Kind::kString && kind != Kind::kNet,
                 "argument {} must be numeric, got {}", argument.name(),
                 argument.ToString());
  const Tensor given =
      kind == Kind::kTensor ? *argument.tensor()
      : kind == Kind::kInt
          ? Tensor::Of({std::ssize(argument.ints())}, argument.ints())
          : Tensor::Of({std::ssize(argument.floats())}, argument.floats());
  Tensor numbers = given.Cast(type);
  if (!IsFloat(type) && type != DType::kBool) {
    const Tensor back = numbers.Cast(given.dtype());
    DOPPIO_ENFORCE(kind == Kind::kInt
                       ? back == given
                       : std::ranges::equal(
                             back.Cast(DType::kFloat64).ToVector<double>(),
                             given.Cast(DType::kFloat64).ToVector<double>()),
                   "argument {} does not fit {}", argument.name(), type);
  }
  numbers.Reshape({numbers.size()});
  return numbers;
}

// For references.
double PlainNumber(const Argument& argument, int64_t i, DType type) {
  const double x = argument.floats().empty()
                       ? static_cast<double>(argument.ints()[i])
                       : argument.floats()[i];
  return type == DType::kBool ? x != 0 : x;
}

struct Constant {
  std::optional<Argument> value;
  Tensor element;

  void DescribeValue(Schema& s) {
    s.Output("Y").Arg("value", &value, "The number; 0 by default.");
  }

  void SetElement(DType type) {
    element = value ? Numbers(*value, type) : Tensor::Zeros(type, {1});
    DOPPIO_ENFORCE(element.size() == 1, "value must be one number, got {}",
                   element.size());
  }

  void PlainFill(const Shape& shape, DType type, In<double> v,
                 Result<double> y) const {
    y.Resize(shape);
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = v.present() ? v[0] : value ? PlainNumber(*value, 0, type) : 0;
    }
  }
};

struct FillLike : Constant {
  void Describe(Schema& s) {
    s.Doc("A constant with the type and shape of `like`.")
        .Input("like", "Its elements are not read.", kShapeOnly)
        .OnDevice();
    DescribeValue(s);
  }
  void Prepare(Shapes& s) {
    SetElement(s.dtype(0));
    s.SetOutput(0, s.input(0));
  }
  void Run(const Context& ctx, AnyIn /*like*/, AnyOut y) const {
    kernels::Fill(ctx, y.dtype(), element.raw(), y.raw(), y.size());
  }
  void Reference(AnyIn like, Result<double> y) const {
    y.Resize(like.shape());
    std::fill_n(y.data(), y.size(),
                value ? PlainNumber(*value, 0, like.dtype()) : 0);
  }
  void Examples(Samples& s) const {
    s.Add("zeros", {Normal({2})}).Gives({Given({2}, {0, 0})});
    s.Add("threes", {Normal({s.Size(0, 70), s.Size(1, 70)})}, {{"value", 3.0}});
    s.Add("text", {Normal({2})}, {{"value", "a"}}).Fails("must be numeric");
  }
};

// The parts of Fill and ConstantFill that concern the value.
struct TypedConstant : Constant {
  std::optional<DType> dtype;

  void DescribeTypedValue(Schema& s) {
    s.Input("V", "One element, in place of the argument `value`.",
            kOptional | kOnHost)
        .Arg("dtype", &dtype,
             "Y's type. By default V's, int64 for an integer `value`, and "
             "otherwise float32.");
    DescribeValue(s);
  }

  DType TypeWithoutV() const {
    const bool whole = value && value->kind() == Argument::Kind::kInt;
    return dtype.value_or(whole ? DType::kInt64 : DType::kFloat32);
  }
};

struct Fill : TypedConstant, Sized {
  void Describe(Schema& s) {
    s.Doc("A constant. ConstantFill expands to it.").OnDevice();
    DescribeShape(s);
    DescribeTypedValue(s);
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(!s.has_input(1) || !value, "give either value or V");
    const DType type =
        s.has_input(1) ? dtype.value_or(s.dtype(1)) : TypeWithoutV();
    s.ExpectDType(1, type);
    s.ExpectSize(1, 1);
    SetElement(type);
    s.SetOutput(0, OutputShape(s), type);
  }

  void Run(const Context& ctx, Indices /*dims*/, AnyIn v, AnyOut y) const {
    kernels::Fill(ctx, y.dtype(), v.present() ? v.raw() : element.raw(),
                  y.raw(), y.size());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        1, g.Op("ResizeLike",
                {g.SumLike(g.output_grad(0), g.Op("Fill", {})), g.input(1)}));
  }

  void Reference(Indices dims, In<double> v, Result<double> y) const {
    PlainFill(PlainShape(dims), TypeWithoutV(), v, y);
  }

  void Examples(Samples& s) const {
    s.Add("both", {GivenIntegers({s.Size(0, 9)})},
          {{"shape", {s.Size(1, 40)}}, {"value", 0.5}});
    s.Add("V", {GivenIntegers({s.Size(0, 9)}), Normal({1})})
        .Only({DType::kFloat32, DType::kFloat64, DType::kInt64});
    s.Add("negative", {GivenIntegers({-1})}).Fails("negative");
  }
};

struct ConstantFill : TypedConstant, Filler {
  void Describe(Schema& s) {
    s.Doc("A tensor whose elements are all the same.");
    DescribeShape(s);
    DescribeTypedValue(s);
  }

  void Expand(Builder& b) const {
    ExpandTo(b, "Fill",
             b.args().Without("extra_shape").Without("input_as_shape"));
  }

  void Reference(AnyIn x, In<double> v, Result<double> y) const {
    PlainFill(PlainShape(x), TypeWithoutV(), v, y);
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 9), n = s.Size(1, 40);
    s.Add("on paper", {}, {{"shape", {2}}, {"value", 1.5}})
        .Gives({Given({2}, {1.5, 1.5})});
    s.Add("scalar", {});
    s.Add("like X", {Normal({m})},
          {{"extra_shape", {n}}, {"value", -7}, {"dtype", DType::kInt32}});
    s.Add("X holds the shape", {GivenIntegers({m, n})},
          {{"input_as_shape", 1}, {"value", 2}, {"dtype", DType::kBool}});
    s.Add("V", {Booleans({m, n}), Normal({1})})
        .Only({DType::kFloat32, DType::kFloat64});
    s.Add("absurd", {}, {{"shape", {1 << 30, 1 << 20}}}).Fails("out of memory");
    s.Add("too large", {}, {{"value", 300}, {"dtype", DType::kUInt8}})
        .Fails("does not fit uint8");
    s.Add("two shapes", {Normal({2})}, {{"shape", {2}}}).Fails("either shape");
  }
};

struct GivenTensorFill {
  DType dtype = DType::kFloat32;
  std::optional<std::vector<int64_t>> shape;
  std::optional<Argument> values;

  void Describe(Schema& s) {
    s.Doc("A tensor that is written out in the net.")
        .Input("X", "Gives Y its shape, in place of the argument.",
               kOptional | kShapeOnly)
        .Output("Y", "", kShapeOnly)
        .Arg("shape", &shape, "Y's shape; by default a scalar.")
        .Arg("dtype", &dtype, "Y's type.")
        .Arg("values", &values, "The elements, in row-major order.");
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(!shape || !s.has_input(0), "give either shape or X");
    const Shape y = shape            ? Shape(*shape)
                    : s.has_input(0) ? s.input(0)
                                     : Shape();
    Tensor tensor = values ? Numbers(*values, dtype) : Tensor(dtype, {0});
    DOPPIO_ENFORCE(tensor.size() == y.size(), "{} needs {} values, got {}", y,
                   y.size(), tensor.size());
    tensor.Reshape(y);
    s.SetOutputValue(0, std::move(tensor));
  }

  void Reference(AnyIn x, Result<double> y) const {
    y.Resize(shape ? Shape(*shape) : x.shape());
    for (int64_t i = 0; values && i < y.size(); ++i) {
      y[i] = PlainNumber(*values, i, dtype);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {}, {{"shape", {1, 3}}, {"values", {1, 0, 1}}})
        .Gives({Given({1, 3}, {1, 0, 1})});
    s.Add("like X", {Booleans({2})}, {{"values", std::vector{-2.0, 5.0}}});
    s.Add("too few", {}, {{"shape", {3}}, {"values", {1}}})
        .Fails("needs 3 values");
  }
};

}  // namespace

void RegisterConstants(Registry& r) {
  r.Add<FillLike>("FillLike");
  r.Add<Fill>("Fill");
  r.Add<ConstantFill>("ConstantFill");
  for (const auto& [name, type] :
       {std::pair{"GivenTensorFill", DType::kFloat32},
        {"GivenTensorDoubleFill", DType::kFloat64},
        {"GivenTensorIntFill", DType::kInt32},
        {"GivenTensorInt64Fill", DType::kInt64},
        {"GivenTensorBoolFill", DType::kBool}}) {
    r.Add<GivenTensorFill>(name, {type});
  }
}

}  // namespace doppio::fill
