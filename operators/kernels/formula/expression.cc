#include "doppio/operators/kernels/formula/expression.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "doppio/core/error.h"

namespace doppio::kernels {
namespace {

using enum Function;
constexpr unsigned kAll = FunctionInfo::kAll;
constexpr unsigned kComplex = FunctionInfo::kComplex;
constexpr unsigned kInteger = FunctionInfo::kInteger;
constexpr unsigned kOrdered = kInteger | FunctionInfo::kBool;
constexpr unsigned kNumbers = kInteger | kComplex;
constexpr unsigned kBits = kInteger | FunctionInfo::kNoReal;
constexpr float kCheap = 0.05F, kVector = 0.5F, kScalar = 10;

constexpr FunctionInfo kFunctions[] = {
    {"", 0, kAll},
    {"", 0, kAll},
    {"", 1, kAll},
    {"", 3},
    {"", 3, 0, "", kVector},
    {"?", 3, kAll, "", kCheap, 1},
    {"||", 2, kAll, "0, 0", kCheap, 2},
    {"&&", 2, kAll, "0, 0", kCheap, 3},
    {"==", 2, kAll, "0, 0", kCheap, 4},
    {"!=", 2, kAll, "0, 0", kCheap, 4},
    {"<", 2, kOrdered, "0, 0", kCheap, 4},
    {"<=", 2, kOrdered, "0, 0", kCheap, 4},
    {"+", 2, kNumbers, "1, 1", kCheap, 5},
    {"-", 2, kNumbers, "1, -1", kCheap, 5},
    {"*", 2, kNumbers, "b, a", kCheap, 6},
    {"/", 2, kNumbers, "1 / b, -y / b", kVector, 6},
    {"-", 1, kNumbers, "-1", kCheap, 7},
    {"!", 1, kAll, "0", kCheap, 7},
    {"conj", 1, kAll},
    {"abs", 1, kInteger, "sign(a)"},
    {"sign", 1, kInteger, "0"},
    {"min", 2, kOrdered, "a <= b ? 1 : 0, a <= b ? 0 : 1"},
    {"max", 2, kOrdered, "b <= a ? 1 : 0, b <= a ? 0 : 1"},
    {"relu", 1, kInteger, "y > 0 ? 1 : 0"},
    {"floor", 1, 0, "0"},
    {"ceil", 1, 0, "0"},
    {"round", 1, 0, "0"},
    {"flush", 1, 0, "1"},
    {"sqrt", 1, kComplex, "0.5 / y", kVector},
    {"cbrt", 1, 0, "1 / (3 * y * y)", kScalar},
    {"pow", 2, kInteger,
     "b == 0 ? 0 : b * pow(a, b - 1), a == 0 ? 0 : y * log(a)", kScalar},
    {"exp", 1, kComplex, "y", kVector},
    {"expm1", 1, 0, "exp(a)", kVector},
    {"log", 1, kComplex, "1 / a", kVector},
    {"log1p", 1, 0, "1 / (1 + a)", kVector},
    {"sin", 1, 0, "cos(a)", kVector},
    {"cos", 1, 0, "-sin(a)", kVector},
    {"tan", 1, 0, "1 + y * y", kScalar},
    {"asin", 1, 0, "1 / sqrt(1 - a * a)", kScalar},
    {"acos", 1, 0, "-1 / sqrt(1 - a * a)", kScalar},
    {"atan", 1, 0, "1 / (1 + a * a)", kScalar},
    {"sinh", 1, 0, "cosh(a)", kScalar},
    {"cosh", 1, 0, "sinh(a)", kScalar},
    {"tanh", 1, 0, "1 - y * y", kVector},
    {"sigmoid", 1, 0, "y * (1 - y)", kVector},
    {"erf", 1, 0, "1.1283791670955126 * exp(-a * a)", kVector},
    {"atan2", 2, 0,
     "r = a * a + b * b; r == 0 ? 0 : b / r, r == 0 ? 0 : -a / r", kScalar},
    {"fmod", 2, kInteger, "1, round((y - a) / b)", kScalar},
    // By conj(a). Were this `abs`, every real formula's gradient would pay for
    // it, since a gradient is written without knowing the type.
    {"cabs", 1, kComplex, "y == 0 ? 0 : 0.5 * a / y", kScalar},
    {"bitand", 2, kBits},
    {"bitor", 2, kBits},
    {"bitxor", 2, kBits},
    {"bitnot", 1, kBits},
    {"shl", 2, kBits},
    {"shr", 2, kBits},
};
static_assert(std::size(kFunctions) == static_cast<size_t>(kShr) + 1);

// Null where int64 could hold a result that float64 may have rounded.
std::optional<double> UnlessRounded(double a, double b, double result) {
  const bool rounded = a == std::trunc(a) && b == std::trunc(b) &&
                       std::abs(result) >= 0x1p53 && std::abs(result) <= 0x1p63;
  return rounded ? std::nullopt : std::optional(result);
}

// Division is left alone, because integers divide differently.
std::optional<double> Fold(Function function, double a, double b) {
  switch (function) {  // clang-format off
    case kNeg: return -a;
    case kConj: return a;
    case kAdd: return UnlessRounded(a, b, a + b);
    case kSub: return UnlessRounded(a, b, a - b);
    case kMul: return UnlessRounded(a, b, a * b);
    case kEqual: return a == b;
    case kLog: return a > 0 ? std::optional(std::log(a)) : std::nullopt;
    default: return std::nullopt;
  }  // clang-format on
}

}  // namespace

bool FunctionInfo::Takes(DType dtype) const {
  if (IsComplex(dtype)) return domain & kComplex;
  if (IsFloat(dtype)) return !(domain & kNoReal);
  return domain & (dtype == DType::kBool ? kBool : kInteger);
}

std::span<const FunctionInfo> Functions() { return kFunctions; }

Expression::Expression(int num_inputs) : num_inputs_(num_inputs) {
  DOPPIO_ENFORCE(num_inputs < kMostTerms, "a formula has at most {} terms",
                 kMostTerms);
  terms_.reserve(num_inputs + 8);
  for (int i = 0; i < num_inputs; ++i) terms_.push_back({kInput, {i}});
}

int Expression::Intern(const Term& term) {
  const int earliest = std::max(num_inputs_, std::ranges::max(term.slots));
  for (int i = earliest; i < size(); ++i) {
    if (terms_[i].function == term.function && terms_[i].slots == term.slots &&
        std::bit_cast<uint64_t>(terms_[i].constant) ==
            std::bit_cast<uint64_t>(term.constant)) {
      return i;
    }
  }
  DOPPIO_ENFORCE(size() < kMostTerms, "a formula has at most {} terms",
                 kMostTerms);
  terms_.push_back(term);
  return size() - 1;
}

int Expression::Constant(double value) {
  return Intern({kConstant, {}, value});
}

int Expression::Apply(Function function, int a, int b, int c) {
  const Term first = terms_[a];
  if (first.function == kConstant) {
    if (function == kSelect) return first.constant != 0 ? b : c;
    if (InfoOf(function).arity == 1 || terms_[b].function == kConstant) {
      if (const auto folded =
              Fold(function, first.constant, terms_[b].constant)) {
        return Constant(*folded);
      }
    }
  }
  if ((function == kNeg || function == kConj) && first.function == function) {
    return first.slots[0];
  }
  if (function == kSelect && b == c) return b;
  if (function == kMul && Is(a, 1)) return b;
  if ((function == kMul || function == kDiv || function == kPow) && Is(b, 1))
    return a;
  if (function == kPow && Is(b, 2)) return Apply(kMul, a, a);
  if (function == kPow && Is(b, 3)) return Apply(kMul, Apply(kMul, a, a), a);
  return Intern({function, {a, b, c}});
}

namespace {

// Appends term `i` of `from`, whose operands `places` has the copies of.
int CopyTerm(const Expression& from, int i, const std::vector<int>& places,
             Expression& to) {
  const Term& term = from[i];
  if (term.function == kConstant) return to.Constant(term.constant);
  std::array<int, 3> operands = {};
  std::ranges::transform(term.operands(), operands.begin(),
                         [&](int old) { return places[old]; });
  return to.Apply(term.function, operands[0], operands[1], operands[2]);
}

}  // namespace

std::vector<int> Expression::Inline(const Expression& other,
                                    std::span<const int> inputs) {
  std::vector<int> places(inputs.begin(), inputs.end());
  for (int i = other.num_inputs(); i < other.size(); ++i) {
    places.push_back(CopyTerm(other, i, places, *this));
  }
  std::vector<int> copies = other.results;
  for (int& result : copies) result = places[result];
  return copies;
}

std::vector<bool> Expression::Needed(std::span<const int> roots,
                                     std::span<const int> leaves) const {
  std::vector<bool> needed(size()), is_leaf(size());
  for (const int root : roots) needed[root] = true;
  for (const int leaf : leaves) is_leaf[leaf] = true;
  for (int i = size(); i-- > 0;) {
    if (!needed[i] || is_leaf[i]) continue;
    for (const int operand : terms_[i].operands()) needed[operand] = true;
  }
  return needed;
}

Expression Expression::Extract(std::span<const int> roots,
                               std::span<const int> leaves) const {
  Expression part(static_cast<int>(leaves.size()));
  std::vector<int> places(size(), -1);
  for (int i = 0; i < part.num_inputs(); ++i) places[leaves[i]] = i;
  const std::vector<bool> needed = Needed(roots, leaves);
  for (int i = num_inputs_; i < size(); ++i) {
    if (needed[i] && places[i] < 0)
      places[i] = CopyTerm(*this, i, places, part);
  }
  for (const int root : roots) part.results.push_back(places[root]);
  return part;
}

}  // namespace doppio::kernels
