#include "doppio/workspace/math/operations.h"

#include <algorithm>

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/math/traced_function.h"

namespace doppio::math {
namespace {

// Bools, integers, real floats and complex ones, in that order.
int Generality(DType dtype) {
  return dtype == DType::kBool ? 0
         : !IsFloat(dtype)     ? 1
         : IsComplex(dtype)    ? 3
                               : 2;
}

DType NumPyType(const Symbols& operands) {
  DType strong = DType::kBool, weak = DType::kBool;
  bool has_strong = false;
  for (const Symbol& x : operands) {
    has_strong |= !TypeOf(x).is_weak;
    DType& dtype = TypeOf(x).is_weak ? weak : strong;
    dtype = Promote(dtype, x.dtype());
  }
  if (has_strong && Generality(weak) <= Generality(strong)) return strong;
  return has_strong && IsFloat(strong) ? Promote(strong, DType::kComplex64)
                                       : weak;
}

}  // namespace

void EnforceInteger(const Symbol& x) {
  if (x.rank() > 0 || Generality(x.dtype()) != 1)
    Refuse("an extent or a bound must be one integer, but is {}", x.ToString());
}

Symbols Op(std::string_view type, const Symbols& inputs, const Arguments& args,
           int count, Location where) {
  const CallSite site(where, nullptr);
  const auto floats = std::ranges::find_if(inputs, [](const Symbol& x) {
    return !x.empty() && !TypeOf(x).is_weak && IsFloat(x.dtype());
  });
  const OperatorKind* const kind = DefaultRegistry().Find(type);
  Symbols operands = inputs;
  for (size_t i = 0; kind && floats != inputs.end() && i < inputs.size(); ++i) {
    // An integer for an index or a count stays one.
    const Symbol& x = inputs[i];
    if (x.empty() || !TypeOf(x).is_weak || kind->schema.inputs.empty() ||
        (!IsFloat(x.dtype()) && kind->schema.input(i).Is(kNoGradient)))
      continue;
    operands[i] = Converted(x, CommonType({*floats, x}));
  }
  return WriteOrRun(operands, [&](Trace& trace) {
    return trace.Apply(type, operands, args, count);
  });
}

Symbol Op(std::string_view type, const Symbols& inputs, const Arguments& args,
          Location where) {
  return Op(type, inputs, args, 1, where)[0];
}

Symbol Apply(std::string_view type, const Symbols& inputs,
             const Arguments& args) {
  return WriteOrRun(inputs, [&](Trace& trace) {
    return trace.Apply(type, inputs, args, 1);
  })[0];
}

Symbol ApplyAs(const ArrayType& result, std::string_view type,
               const Symbols& inputs, const Arguments& args) {
  return WriteOrRun(inputs, [&](Trace& trace) {
    return trace.Apply(type, inputs, args, 1, &result);
  })[0];
}

Symbols ShapeOf(const Symbol& x) { return ShapeOf(x, 0, x.rank()); }

Symbols ShapeOf(const Symbol& x, int64_t first, int64_t count) {
  Symbols shape;
  for (const int64_t axis : Iota(first, first + count))
    shape.push_back(x.extent(axis));
  return shape;
}

std::optional<int64_t> AsConstant(const Symbol& x) {
  if (!x.is_constant() || x.rank() > 0 || Generality(x.dtype()) != 1)
    return std::nullopt;
  return x.value().Cast(DType::kInt64).data<int64_t>()[0];
}

int64_t AsExtent(const Symbol& x) {
  EnforceInteger(x);
  const SymbolData& data = x.data();
  if (data.type.label) return data.type.label;
  const Tensor* const elements =
      data.trace ? data.trace->ElementsOf(data.value) : &x.value();
  if (!elements) return kOpen;
  const int64_t extent = elements->Cast(DType::kInt64).data<int64_t>()[0];
  if (extent < 0) Refuse("an extent must not be negative, got {}", extent);
  return extent;
}

Symbol AsVector(const Symbols& integers) {
  Ints constants;
  Symbols parts;
  for (const Symbol& x : integers) {
    EnforceInteger(x);
    parts.push_back(Converted(x, DType::kInt64));
    if (const std::optional<int64_t> n = AsConstant(x)) constants.push_back(*n);
  }
  if (constants.size() == parts.size())
    return Tensor::Of({std::ssize(constants)}, constants);
  return Apply("Concat", parts, {{"axis", 0}, {"add_axis", 1}});
}

Symbol Converted(const Symbol& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  ArrayType type = TypeOf(x);
  type.dtype = dtype;
  if (IsFloat(dtype)) type.label = 0;
  if (!x.is_constant()) return ApplyAs(type, "Cast", {x}, {{"to", dtype}});
  auto elements = std::make_shared<const Tensor>(x.value().Cast(dtype));
  if (type.is_weak && AsConstant(x) && Generality(dtype) == 1 &&
      elements->Cast(x.dtype()) != x.value())
    Refuse("{} does not fit {}", *AsConstant(x), dtype);
  return Symbol(std::make_shared<const SymbolData>(
      SymbolData{type, nullptr, {}, std::move(elements)}));
}

DType CommonType(const Symbols& operands) {
  return Widened(NumPyType(operands));
}

Symbols Promoted(Symbols operands, AtLeast least) {
  DType dtype = NumPyType(operands);
  if (least == AtLeast::kFloats) dtype = Promote(dtype, DType::kFloat32);
  dtype = Widened(dtype);
  if (least == AtLeast::kNumbers && SizeOf(dtype) == 1) dtype = DType::kInt32;
  for (Symbol& x : operands) x = Converted(x, dtype);
  return operands;
}

Symbol Promoted(const Symbol& x, AtLeast least) {
  return Promoted(Symbols{x}, least)[0];
}

Ints NormalAxes(const Axes& axes, int rank) {
  if (!axes.list) return Iota(0, rank);
  Ints normal;
  for (const int64_t given : *axes.list) {
    const int64_t axis = NormalAxis(given, rank);
    if (std::ranges::count(normal, axis) > 0)
      Refuse("axis {} is given twice", axis);
    normal.push_back(axis);
  }
  return normal;
}

}  // namespace doppio::math
