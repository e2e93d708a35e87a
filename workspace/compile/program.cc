#include "doppio/workspace/compile/program.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>

#include "doppio/core/error.h"

namespace doppio::codegen {
namespace {

void AddTerms(Expr x, std::set<Expr>& seen, std::vector<Expr>& terms) {
  if (!x || !seen.insert(x).second) return;
  for (const Expr operand : x->operands) AddTerms(operand, seen, terms);
  terms.push_back(x);
}

bool IsNumber(Expr x, double number) {
  return x->kind == Term::kConstant && NumberOf(x) == number;
}

bool IsComparison(Function function) {
  return function >= Function::kEqual && function <= Function::kAtMost;
}

bool IsLogic(Function function) {
  using enum Function;
  return function == kOr || function == kAnd || function == kNot;
}

}  // namespace

bool HasCForm(const TensorType& type) {
  return !IsComplex(type.dtype) &&
         !(IsFloat(type.dtype) && IsNarrow(type.dtype)) &&
         type.shape.size() <= 1 << 25;
}

double NumberOf(Expr constant) {
  return IsFloat(constant->dtype) ? std::bit_cast<double>(constant->bits)
                                  : static_cast<double>(constant->bits);
}

std::vector<Expr> TermsOf(const std::vector<Expr>& roots) {
  std::set<Expr> seen;
  std::vector<Expr> terms;
  for (const Expr root : roots) AddTerms(root, seen, terms);
  return terms;
}

std::map<Expr, int> CountUses(const std::vector<Expr>& roots) {
  std::map<Expr, int> uses;
  for (const Expr root : roots) ++uses[root];
  for (const Expr term : TermsOf(roots)) {
    for (const Expr operand : term->operands) ++uses[operand];
  }
  return uses;
}

bool Program::Order::operator()(const Term& a, const Term& b) const {
  const auto key = [](const Term& t) {
    return std::tie(t.kind, t.dtype, t.function, t.operands, t.bits, t.buffer,
                    t.index, t.row_stride, t.axes);
  };
  return key(a) < key(b);
}

Affine Program::NewAxis(const Axis& axis) {
  if (axis.extent == axis.step && axis.vector.lanes == 1) return 0;
  axes_.push_back(axis);
  return Affine::Of(static_cast<int>(axes_.size()) - 1);
}

Affine Program::WidthOf(CType vector) {
  if (vector.lanes == 1) return 1;
  if (!widths_.contains(vector))
    widths_[vector] = NewAxis({1, 1, vector, /*is_width=*/true});
  return widths_[vector];
}

double Program::Iterations(const std::vector<int>& axes) const {
  double count = 1;
  for (const int number : axes) count *= axes_[number].extent;
  return count;
}

std::pair<int64_t, int64_t> Program::RangeOf(const Affine& index) const {
  int64_t least = index.offset, most = index.offset;
  for (const auto& [number, stride] : index.strides)
    (stride < 0 ? least : most) += stride * (axes_[number].extent - 1);
  return {least, most};
}

int Program::AddBuffer(Buffer buffer) {
  DOPPIO_ENFORCE(HasCForm({buffer.type.dtype, {}}), "compiled code has no {}",
                 buffer.type.dtype);
  DOPPIO_ENFORCE(
      HasCForm(buffer.type),
      "compiled code has no tensor of more than 2^25 elements, such as {}",
      buffer.type.ToString());
  buffers_.push_back(std::move(buffer));
  return num_buffers() - 1;
}

int Program::AddConstant(const std::string& name, Tensor elements,
                         bool is_packed) {
  const auto bytes_of = [](const Tensor& tensor) {
    return std::string_view(static_cast<const char*>(tensor.raw()),
                            tensor.bytes());
  };
  const std::string_view bytes = bytes_of(elements);
  const size_t hash = std::hash<std::string_view>()(bytes);
  for (auto [entry, end] = constants_.equal_range(hash); entry != end;
       ++entry) {
    const Tensor& known = buffers_[entry->second].elements;
    if (known.dtype() == elements.dtype() && bytes_of(known) == bytes)
      return entry->second;
  }
  const size_t size = SizeOf(elements.dtype());
  const bool is_uniform =
      !bytes.empty() && bytes.starts_with(bytes.substr(size));
  const TensorType type = elements.type();
  const int number = AddBuffer({Buffer::kConstant, name, type, 0,
                                std::move(elements), is_uniform, is_packed});
  constants_.emplace(hash, number);
  return number;
}

int Program::AddFailure(const std::string& message) {
  const auto before = std::ranges::find(failures_, message) - failures_.begin();
  if (before == std::ssize(failures_)) failures_.push_back(message);
  return static_cast<int>(before) + 1;
}

Expr Program::Element(const Tensor& tensor, int64_t i) {
  Term constant = {Term::kConstant, tensor.dtype()};
  CastElements(
      tensor.dtype(),
      static_cast<const char*>(tensor.raw()) + i * SizeOf(tensor.dtype()),
      IsFloat(tensor.dtype()) ? DType::kFloat64 : DType::kInt64, &constant.bits,
      1);
  return Build(std::move(constant));
}

Expr Program::SimplifiedCast(Expr x, DType to) {
  if (x->dtype == to) return x;
  if (x->kind == Term::kConstant) {
    const Tensor wide = IsFloat(x->dtype) ? Tensor::Scalar(NumberOf(x))
                                          : Tensor::Scalar(x->bits);
    return Element(wide.Cast(x->dtype).Cast(to), 0);
  }
  if (x->kind == Term::kCast) {
    const DType from = x->operands[0]->dtype;
    if (from == DType::kBool || Widened(from) == x->dtype)
      return Cast(x->operands[0], to);
  }
  if (to != DType::kBool) return nullptr;
  return Apply(Function::kUnequal, {x, Number(x->dtype, 0)});
}

Expr Program::Simplified(const Term& term) {
  using enum Function;
  const std::vector<Expr>& x = term.operands;
  if (term.kind == Term::kIndex && term.index.is_constant())
    return Integer(term.dtype, term.index.offset);
  if (term.kind == Term::kCast) return SimplifiedCast(x[0], term.dtype);
  if (term.kind == Term::kFold && x[0]->lanes == 1) return x[0];
  if (term.kind == Term::kReduce) {
    if (Iterations(term.axes) == 0) return Identity(term.function, term.dtype);
    return term.axes.empty() ? x[0] : nullptr;
  }
  if (term.kind == Term::kLoad) {
    const Buffer& from = buffers_[term.buffer];
    // No loop that runs reads an empty buffer.
    if (from.type.shape.size() == 0) return Number(term.dtype, 0);
    if (from.is_uniform) return Element(from.elements, 0);
    const bool is_known =
        from.kind == Buffer::kConstant && x.empty() && term.index.is_constant();
    return is_known ? Element(from.elements, term.index.offset) : nullptr;
  }
  if (term.kind != Term::kApply) return nullptr;
  const Function f = term.function;
  if (f == kSelect && x[0]->kind == Term::kConstant)
    return x[0]->bits ? x[1] : x[2];
  if (f == kSelect && x[1] == x[2]) return x[1];
  if (f == kConj) return x[0];
  if (f == kNot && x[0]->kind == Term::kConstant)
    return Number(DType::kBool, x[0]->bits == 0);
  for (int i = 0; i < 2 && x.size() == 2; ++i) {
    const Expr own = x[i], other = x[1 - i];
    if ((f == kAnd || f == kOr) && own->kind == Term::kConstant)
      return (own->bits != 0) == (f == kOr) ? own : other;
    if ((f == kMul || (f == kDiv && i == 1)) && IsNumber(own, 1)) return other;
    // Adding 0 changes -0, which no sum gives.
    if (f == kAdd && IsNumber(own, 0) &&
        (!IsFloat(term.dtype) ||
         (other->kind == Term::kReduce && other->function == kAdd)))
      return other;
  }
  if (f == kSub && x[1]->kind == Term::kConstant && x[1]->bits == 0)
    return x[0];
  return nullptr;
}

Expr Program::Build(Term term) {
  if (const Expr simpler = Simplified(term)) return simpler;
  term.free_axes.clear();
  term.lanes = 1;
  for (const Expr operand : term.operands) {
    term.free_axes.insert(operand->free_axes.begin(), operand->free_axes.end());
    if (term.kind != Term::kFold)
      term.lanes = std::max(term.lanes, operand->lanes);
  }
  for (const auto& [number, stride] : term.index.strides) {
    if (axes_[number].is_width) continue;
    term.free_axes.insert(number);
    term.lanes = std::max(term.lanes, axes_[number].vector.lanes);
  }
  for (const int number : term.axes) term.free_axes.erase(number);
  return &*terms_.insert(std::move(term)).first;
}

Expr Program::Number(DType dtype, double number) {
  return Element(Tensor::Scalar(number).Cast(dtype), 0);
}

Expr Program::Integer(DType dtype, int64_t number) {
  return Element(Tensor::Scalar(number).Cast(dtype), 0);
}

Expr Program::Position(const Affine& index) {
  return Build({.kind = Term::kIndex, .dtype = DType::kInt32, .index = index});
}

Expr Program::Load(int buffer, const Affine& index, Expr row,
                   int64_t row_stride) {
  Term load = {.kind = Term::kLoad,
               .dtype = buffers_[buffer].type.dtype,
               .buffer = buffer,
               .index = index,
               .row_stride = row ? row_stride : 0};
  if (row) load.operands = {row};
  return Build(std::move(load));
}

Expr Program::Cast(Expr x, DType to) {
  return Build({.kind = Term::kCast, .dtype = to, .operands = {x}});
}

Expr Program::Apply(Function function, std::vector<Expr> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsLogic(function) || (function == Function::kSelect && i == 0))
      operands[i] = Cast(operands[i], DType::kBool);
  }
  const DType dtype =
      IsComparison(function) ? DType::kBool : operands.back()->dtype;
  return Build({Term::kApply, dtype, function, std::move(operands)});
}

Expr Program::Reduce(Function function, std::vector<int> axes, Expr body) {
  return Build({.kind = Term::kReduce,
                .dtype = body->dtype,
                .function = function,
                .operands = {body},
                .axes = std::move(axes)});
}

Expr Program::Identity(Function function, DType dtype) {
  using enum Function;
  // A cast to an integer saturates.
  return Number(dtype, function == kMax   ? -INFINITY
                       : function == kMin ? INFINITY
                                          : function == kMul);
}

std::vector<Expr> Program::Formula(const kernels::Expression& expression,
                                   const std::vector<Expr>& inputs) {
  const DType dtype = inputs.at(0)->dtype;
  const std::vector<bool> needed = expression.Needed(expression.results);
  std::vector<Expr> values(expression.size());
  for (int i = 0; i < expression.size(); ++i) {
    const kernels::Term& term = expression[i];
    if (!needed[i]) continue;
    std::vector<Expr> operands;
    for (const int slot : term.operands()) operands.push_back(values[slot]);
    values[i] = Cast(i < expression.num_inputs() ? inputs.at(i)
                     : operands.empty()          ? Number(dtype, term.constant)
                                        : Apply(term.function, operands),
                     dtype);
  }
  std::vector<Expr> results;
  for (const int result : expression.results) results.push_back(values[result]);
  return results;
}

Expr Program::Formula(std::string_view text, const std::vector<Expr>& inputs) {
  return Formula(kernels::Expression::Parse(text), inputs)[0];
}

std::vector<Expr> Program::Rewrite(std::vector<Expr> roots,
                                   const Change& change) {
  std::map<Expr, Expr> done = {{nullptr, nullptr}};
  for (const Expr old : TermsOf(roots)) {
    Term term = *old;
    for (Expr& operand : term.operands) operand = done[operand];
    const Expr rebuilt = term.operands == old->operands ? old : Build(term);
    // If it has become one of its parts, that has been changed already.
    const bool is_same =
        rebuilt->kind == term.kind && rebuilt->operands == term.operands;
    done[old] = is_same ? change(rebuilt) : rebuilt;
  }
  for (Expr& root : roots) root = done[root];
  return roots;
}

Program::Change Program::Substituting(const Substitution& substitution) {
  return [this, substitution](Expr old) {
    if (old->index.is_constant() && old->axes.empty()) return old;
    Term term = *old;
    term.index = term.index.With(substitution);
    Index counters;
    for (const int number : term.axes)
      counters.push_back(Affine::Of(number).With(substitution));
    term.axes = AxesOf(counters);
    std::erase_if(term.axes,
                  [&](int number) { return axes_[number].is_width; });
    return Build(std::move(term));
  };
}

}  // namespace doppio::codegen
