// Operators that make a tensor from extents and arguments.

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

// Those of the input `dims`, and then those of the argument.
Ints FillExtents(Call& c) {
  return Joined(c.Optional(0) ? c.w.ElementsOf(c[0]) : Ints(), c.List("shape"));
}

Refs WriteFill(Call& c) {
  const bool is_like = c.type() == "FillLike";
  const Ints dims = is_like ? c[0]->dims : FillExtents(c);
  const Argument* const value = c.Find("value");
  const bool is_whole = value && value->kind() == Argument::Kind::kInt;
  const DType dtype =
      is_like ? c[0]->dtype
              : c.Type("dtype", is_whole ? DType::kInt64 : DType::kFloat32);
  if (c.Optional(1)) return {ExpandTo(Reshape(c[1], {}), dims)};
  Tensor element = !value            ? Tensor::Scalar(0.0)
                   : value->tensor() ? *value->tensor()
                   : is_whole        ? Tensor::Of({}, value->ints())
                                     : Tensor::Of({}, value->floats());
  element.Reshape({});
  return {ExpandTo(c.w.Constant(element.Cast(dtype)), dims)};
}

// The distribution is the same, and the numbers are the runtime's own.
Refs WriteRandomFill(Call& c) {
  const std::string_view distribution = c.Text("distribution");
  const DType dtype = c.Type("dtype");
  const DType real = IsFloat(dtype) ? dtype : DType::kFloat64;
  const Ref zeros = ExpandTo(c.w.Scalar(real, 0), FillExtents(c));
  const bool is_normal = distribution == "gaussian" || distribution == "msra";
  const Ref z =
      Unary(is_normal ? "RandomNormalLike" : "RandomUniformLike", zeros);
  const auto number = [&](const char* name, size_t input) {
    const Ref given = c.w.Scalar(real, c.Float(name));
    return c.Optional(input) ? Cast(Reshape(c[input], {}), real) : given;
  };
  const Ref a = number("a", 1), b = number("b", 2);
  if (distribution == "xavier" || distribution == "msra") {
    const int64_t fan = c.w.Product(Replaced(z->dims, z->Axis(is_normal), 1));
    return {Formula(is_normal ? "z, n -> sqrt(2 / n) * z"
                              : "u, n -> sqrt(3 / n) * (2 * u - 1)",
                    {z, ExtentAs(c.w, fan, real)})};
  }
  const char* const formula =
      is_normal        ? "z, a, b -> a + b * z"
      : IsFloat(dtype) ? "u, a, b -> a + (b - a) * u"
                       : "u, a, b -> min(a + floor((b - a + 1) * u), b)";
  return {Cast(Formula(formula, {z, a, b}), dtype)};
}

Refs WriteRange(Call& c) {
  const DType dtype = c[0]->dtype;
  const bool has_start = c.Optional(1) != nullptr;
  const Ref start = has_start ? Reshape(c[0], {}) : c.w.Scalar(dtype, 0),
            stop = Reshape(c[has_start], {}),
            step = c.Optional(2) ? Reshape(c[2], {}) : c.w.Scalar(dtype, 1);
  if (!IsFloat(dtype))
    return {c.w.Op("Range", {start, stop, step}, dtype, {kUnknown})};
  // Range adds the step again and again, and so gathers rounding errors.
  const Ref count = Formula("a, b, step -> max(ceil((b - a) / step), 0)",
                            {start, stop, step});
  const Ref index = Iota(c.w, c.w.ElementsOf(count)[0]);
  return {
      Formula("a, step, i -> a + i * step", {start, step, Cast(index, dtype)})};
}

Refs WriteOneHot(Call& c) {
  const Ref indices = AlignAt(Cast(c[0], DType::kInt64), 0, 2);
  return {Cast(Binary("Equal", indices, Iota(c.w, c.w.ElementsOf(c[1]).at(0))),
               DType::kFloat32)};
}

Refs WriteEye(Call& c) {
  const Ref like = c.Optional(0);
  const Ints dims = like ? like->dims : c.List("shape");
  DOPPIO_ENFORCE(dims.size() >= 2, "it needs two axes or more");
  const Ref eye = Binary("Equal", AlignAt(Iota(c.w, dims.end()[-2]), 0, 2),
                         Iota(c.w, dims.back()));
  return {ExpandTo(
      Cast(eye, c.Type("dtype", like ? like->dtype : DType::kFloat32)), dims)};
}

Refs WriteSequenceMask(Call& c) {
  const Ints dims = {c[0]->dim(0), c[0]->dim(1), 1};
  if (!c.Optional(1)) return {Filled(c[0], dims, 1)};
  const Ref inside = Binary("Less", AlignAt(Iota(c.w, dims[0]), 0, 2),
                            Cast(c[1], DType::kInt64));
  return {Reshape(Cast(inside, c[0]->dtype), dims)};
}

constexpr Translation kFills[] = {
    {"Fill FillLike", WriteFill},
    {"RandomFill", WriteRandomFill},
    {"Range", WriteRange},
    {"OneHot", WriteOneHot},
    {"Eye", WriteEye},
    {"SequenceMask", WriteSequenceMask},
};

}  // namespace

Translations FillTranslations() { return kFills; }

}  // namespace doppio::exporter
