// Functions that work along axes.

#include <algorithm>

#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

Symbol Reduced(std::string_view type, const Symbol& x, const Axes& axis,
               bool keepdims) {
  Ints axes = NormalAxes(axis, x.rank());
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  ArrayType result = {x.dtype()};
  for (int i = 0; i < x.rank(); ++i) {
    const bool is_reduced = std::ranges::count(axes, i) > 0;
    if (keepdims || !is_reduced)
      result.extents.push_back(is_reduced ? 1 : ExtentsOf(x)[i]);
  }
  return ApplyAs(result, type, {x}, {{"axes", axes}, {"keepdims", keepdims}});
}

// Integers and bools are summed and multiplied in 64 bits.
Symbol AsTerms(const Symbol& x) {
  if (x.dtype() == DType::kUInt64)
    Refuse("int64 cannot hold every uint64, so convert it first");
  return Converted(x, IsFloat(x.dtype()) ? Widened(x.dtype()) : DType::kInt64);
}

Symbol AsMeasurements(const Symbol& x) {
  return Converted(x,
                   IsFloat(x.dtype()) ? Widened(x.dtype()) : DType::kFloat64);
}

Symbol Extreme(const char* function, std::string_view type, const Operand& x,
               const Axes& axis, bool keepdims) {
  const CallSite site(x, function);
  return Converted(
      Reduced(type, Promoted(x, AtLeast::kNumbers), axis, keepdims),
      Widened(x.dtype()));
}

Symbol SquaredModulus(const Symbol& x) {
  return IsComplex(x.dtype()) ? real(x * conj(x)) : square(x);
}

Symbol PlaceOfExtreme(const char* function, std::string_view type,
                      const Operand& x, std::optional<int64_t> axis,
                      bool keepdims) {
  const CallSite site(x, function);
  const Symbol numbers =
      Promoted(axis ? Symbol(x) : ravel(x), AtLeast::kNumbers);
  const Symbol place =
      Apply(type, {numbers},
            {{"axis", NormalAxis(axis.value_or(0), numbers.rank())},
             {"keepdims", keepdims && axis}});
  return keepdims && !axis ? expand_dims(place, Iota(0, x.rank())) : place;
}

Symbol Running(const char* function, std::string_view type, const Operand& x,
               std::optional<int64_t> axis) {
  const CallSite site(x, function);
  const Symbol terms = AsTerms(axis ? Symbol(x) : ravel(x));
  return Apply(type, {terms},
               {{"axis", NormalAxis(axis.value_or(0), terms.rank())}});
}

// The operator's own axis takes in all that follow it.
Symbol AlongLastAxis(const char* function, std::string_view type,
                     const Operand& x, int64_t axis) {
  const CallSite site(x, function);
  const Symbol rows = moveaxis(Promoted(x, AtLeast::kFloats), axis, -1);
  return moveaxis(Apply(type, {rows}, {{"axis", x.rank() - 1}}), -1, axis);
}

Symbol Fourier(const char* function, const Operand& x, int64_t axis,
               bool inverse) {
  const CallSite site(x, function);
  return Apply("FFT", {Converted(x, Promote(x.dtype(), DType::kComplex64))},
               {{"axis", NormalAxis(axis, x.rank())}, {"inverse", inverse}});
}

}  // namespace

Symbol sum(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "sum");
  return Reduced("ReduceSum", AsTerms(x), axis, keepdims);
}

Symbol prod(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "prod");
  return Reduced("ReduceProd", AsTerms(x), axis, keepdims);
}

Symbol mean(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "mean");
  return Reduced("ReduceMean", AsMeasurements(x), axis, keepdims);
}

Symbol max(const Operand& x, const Axes& axis, bool keepdims) {
  return Extreme("max", "ReduceMax", x, axis, keepdims);
}
Symbol min(const Operand& x, const Axes& axis, bool keepdims) {
  return Extreme("min", "ReduceMin", x, axis, keepdims);
}

Symbol any(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "any");
  return sum(Converted(x, DType::kBool), axis, keepdims) > 0;
}

Symbol all(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "all");
  return sum(logical_not(x), axis, keepdims) == 0;
}

Symbol logsumexp(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "logsumexp");
  const Symbol terms = Promoted(x, AtLeast::kFloats);
  // Any finite shift gives the same value and derivatives.
  const Symbol most = stop_gradient(max(terms, axis, true)),
               shift = where(isfinite(most), most, 0);
  const Symbol total = log(sum(exp(terms - shift), axis, true)) + shift;
  return keepdims ? total : squeeze(total, NormalAxes(axis, x.rank()));
}

Symbol norm(const Operand& x, const Axes& axis, bool keepdims) {
  const CallSite site(x, "norm");
  const Symbol numbers = AsMeasurements(x);
  if (IsComplex(x.dtype()) || NormalAxes(axis, x.rank()).empty())
    return sqrt(sum(SquaredModulus(numbers), axis, keepdims));
  return Reduced("ReduceL2", numbers, axis, keepdims);
}

Symbol var(const Operand& x, const Axes& axis, bool keepdims, int64_t ddof) {
  const CallSite site(x, "var");
  const Symbol squares = SquaredModulus(x - mean(x, axis, true));
  if (ddof == 0) return mean(squares, axis, keepdims);
  Symbol count = 1;
  for (const int64_t i : NormalAxes(axis, x.rank())) count *= x.extent(i);
  return sum(squares, axis, keepdims) / maximum(count - ddof, 0);
}

Symbol argmax(const Operand& x, std::optional<int64_t> axis, bool keepdims) {
  return PlaceOfExtreme("argmax", "ArgMax", x, axis, keepdims);
}
Symbol argmin(const Operand& x, std::optional<int64_t> axis, bool keepdims) {
  return PlaceOfExtreme("argmin", "ArgMin", x, axis, keepdims);
}
Symbol cumsum(const Operand& x, std::optional<int64_t> axis) {
  return Running("cumsum", "CumSum", x, axis);
}
Symbol cumprod(const Operand& x, std::optional<int64_t> axis) {
  return Running("cumprod", "CumProd", x, axis);
}

Symbol sort(const Operand& x, int64_t axis) {
  const CallSite site(x, "sort");
  return Converted(Apply("Sort", {Promoted(x, AtLeast::kNumbers)},
                         {{"axis", NormalAxis(axis, x.rank())}}),
                   Widened(x.dtype()));
}

Symbol argsort(const Operand& x, int64_t axis) {
  const CallSite site(x, "argsort");
  return Op("Sort", {Promoted(x, AtLeast::kNumbers)},
            {{"axis", NormalAxis(axis, x.rank())}}, 2)[1];
}

Symbol softmax(const Operand& x, int64_t axis) {
  return AlongLastAxis("softmax", "Softmax", x, axis);
}
Symbol log_softmax(const Operand& x, int64_t axis) {
  return AlongLastAxis("log_softmax", "LogSoftmax", x, axis);
}
Symbol fft(const Operand& x, int64_t axis) {
  return Fourier("fft", x, axis, false);
}
Symbol ifft(const Operand& x, int64_t axis) {
  return Fourier("ifft", x, axis, true);
}

}  // namespace doppio::math
