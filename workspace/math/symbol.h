// Arrays in expressions. docs/expressions.md is the guide.
//
// An operation on symbols appends operators to a net: that of the function
// which this thread is tracing, or else that of the symbols' Model. With
// neither, its operands are constants, and it is computed at once. It throws an
// Error that names the caller's line if its operands do not fit.

#ifndef DOPPIO_WORKSPACE_MATH_SYMBOL_H_
#define DOPPIO_WORKSPACE_MATH_SYMBOL_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ostream>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::math {

// An extent that may differ from one run to the next.
inline constexpr int64_t kOpen = -1;

// A shape in which extents may be kOpen.
struct Extents : std::vector<int64_t> {
  using vector::vector;
  Extents(std::vector<int64_t> extents) : vector(std::move(extents)) {}
  Extents(const Shape& shape) : vector(shape.begin(), shape.end()) {}
};

using Location = std::source_location;

class Index;
struct SymbolData;

// An array whose type is known as soon as it is made, though its elements may
// not be. It is immutable, cheap to copy, and keeps its net alive. The default
// is empty: an optional operand that is left out.
class DOPPIO_EXPORT Symbol {
 public:
  Symbol();
  // Constants. A plain number takes the type of the arrays that it meets, so
  // that 0.5 * x is float32 if x is.
  Symbol(Tensor tensor);
  Symbol(double number);
  Symbol(Complex128 number);
  template <std::integral T>
  Symbol(T number) : Symbol(Integer(number, std::same_as<T, bool>)) {}
  explicit Symbol(std::shared_ptr<const SymbolData> data);
  Symbol(const Symbol&);
  Symbol& operator=(const Symbol&);
  ~Symbol();

  bool empty() const { return data_ == nullptr; }
  // The methods from here on throw if it is empty.
  bool is_constant() const;
  const Tensor& value() const;  // Of a constant.
  double item() const;          // Of a constant that is one real number.

  DType dtype() const;
  int rank() const;
  Extents extents() const;
  // These two throw if an extent is open.
  TensorType type() const;
  Shape shape() const { return type().shape; }
  // An extent as an integer for expressions, whether it is open or not.
  Symbol extent(int64_t axis, Location where = Location::current()) const;
  // Throws unless a tensor of this type may stand for it, as the input `name`.
  void EnforceAdmits(const std::string& name, const TensorType& type) const;
  std::string ToString() const;  // "float32 [?, 3]"

  // With all axes reversed, and with the last two swapped.
  Symbol T(Location where = Location::current()) const;
  Symbol mT(Location where = Location::current()) const;

  // NumPy's indexing: x[-1], x[indices], x[mask], x[{slice{}, 0, newaxis}].
  Symbol operator[](const Index& index) const;
  Symbol operator[](std::initializer_list<Index> indices) const;

  // For a symbol of a Model: its blob, the layers that produced it in order,
  // and their table with the operators between them.
  std::string name() const;
  std::vector<Summary::Row> Annotations() const;
  Summary Summarize() const;

  const SymbolData& data() const;  // The library's own.

 private:
  static Symbol Integer(int64_t number, bool is_bool);

  std::shared_ptr<const SymbolData> data_;
};
using Symbols = std::vector<Symbol>;

// What a function takes: a symbol, a tensor or a number. It notes the caller's
// line, which an overloaded operator could not do otherwise.
struct Operand : Symbol {
  Operand(Location where = Location::current()) : where(where) {}
  Operand(const Symbol& symbol, Location where = Location::current())
      : Symbol(symbol), where(where) {}
  template <class From>
    requires(std::convertible_to<From, Symbol> &&
             !std::derived_from<From, Symbol>)
  Operand(const From& from, Location where = Location::current())
      : Symbol(from), where(where) {}

  Location where;
};

// Python's start:stop:step, so slice{} is a whole axis and slice{.stop = -1}
// all but its end. The bounds may be computed.
struct slice {
  Symbol start = {}, stop = {};
  int64_t step = 1;
};
enum class IndexKind { kArray, kSlice, kNewAxis, kEllipsis };
inline constexpr IndexKind newaxis = IndexKind::kNewAxis,
                           ellipsis = IndexKind::kEllipsis;

// An integer, an array of integers or of bools, a slice, newaxis or ellipsis.
class Index {
 public:
  template <std::convertible_to<Symbol> From>
  Index(const From& array, Location where = Location::current())
      : kind(IndexKind::kArray), array(array), where(where) {}
  Index(const slice& range, Location where = Location::current())
      : kind(IndexKind::kSlice), range(range), where(where) {}
  Index(IndexKind kind, Location where = Location::current())
      : kind(kind), where(where) {}

  IndexKind kind;
  Symbol array;
  slice range;
  Location where;
};

// Any registered operator, with its own conventions and no conversion of types,
// except that a plain number takes that of the first floats among the inputs.
// It gives its first output, or its first `count`.
DOPPIO_EXPORT Symbol Op(std::string_view type, const Symbols& inputs,
                        const Arguments& args = {},
                        Location where = Location::current());
DOPPIO_EXPORT Symbols Op(std::string_view type, const Symbols& inputs,
                         const Arguments& args, int count,
                         Location where = Location::current());

// A constant's elements, or else the type.
DOPPIO_EXPORT std::string AsText(const Symbol& x);
inline std::ostream& operator<<(std::ostream& stream, const Symbol& x) {
  return stream << AsText(x);
}

}  // namespace doppio::math

template <>
struct fmt::formatter<doppio::math::Symbol> {
  constexpr auto parse(format_parse_context& ctx) { return ctx.begin(); }
  auto format(const doppio::math::Symbol& x, format_context& ctx) const {
    return fmt::format_to(ctx.out(), "{}", AsText(x));
  }
};

#endif  // DOPPIO_WORKSPACE_MATH_SYMBOL_H_
