#include "doppio/workspace/compile/expression_printer.h"

#include <cstdlib>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/compile/c_text.h"

namespace doppio::codegen {
namespace {

// That of the routine, which Formula may spell as a symbol.
std::string_view RoutineOf(Function function) {
  using enum Function;
  switch (function) {  // clang-format off
    case kEqual: return "equal";
    case kUnequal: return "unequal";
    case kLess: return "less";
    case kAtMost: return "at_most";
    case kAdd: return "add";
    case kSub: return "sub";
    case kMul: return "mul";
    case kDiv: return "div";
    case kNeg: return "neg";
    case kCabs: return "abs";
    default: return InfoOf(function).name;
  }  // clang-format on
}

}  // namespace

std::string Scope::IndexText(const Affine& index) const {
  std::string text;
  const auto add = [&](int64_t factor, const std::string& name) {
    text +=
        text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
    const int64_t size = std::abs(factor);
    text += name.empty() ? std::to_string(size)
            : size == 1  ? name
                         : fmt::format("{} * {}", size, name);
  };
  for (const bool widths : {false, true}) {
    for (const int number : index.axes()) {
      const Axis& axis = program.axis(number);
      if (axis.is_width == widths)
        add(index.stride(number),
            widths ? "LANES_" + SuffixOf(axis.vector) : counters.at(number));
    }
  }
  if (index.offset != 0 || text.empty()) add(index.offset, "");
  return text;
}

std::string Scope::Address(int buffer, const Affine& index) const {
  if (index == Affine()) return name_of(buffer);
  return fmt::format("&{}[{}]", name_of(buffer), IndexText(index));
}

CType ExpressionPrinter::VectorOf(Expr term) const {
  if (term->dtype == DType::kBool && term->lanes > 1) {
    for (const int number : term->free_axes) {
      if (const CType vector = scope_.program.axis(number).vector;
          vector.lanes > 1)
        return vector;
    }
  }
  return term->type();
}

std::string ExpressionPrinter::TypeOf(Expr term) const {
  return routines_.UseType(VectorOf(term), term->dtype == DType::kBool);
}

int64_t ExpressionPrinter::LaneStride(Expr load) const {
  for (const auto& [number, stride] : load->index.strides) {
    const Axis& axis = scope_.program.axis(number);
    if (axis.vector.lanes > 1 && !axis.is_width) return stride;
  }
  return 0;
}

std::string ExpressionPrinter::IndexOf(Expr load) const {
  std::string index = scope_.IndexText(load->index);
  if (load->operands.empty()) return index;
  std::string row = operand_(load->operands[0]).Within(CText::kUnary);
  if (load->row_stride != 1)
    row = fmt::format("{} * {}", load->row_stride, row);
  return index == "0" ? row : fmt::format("{} + {}", index, row);
}

// It converts the elements to the type.
CText ExpressionPrinter::Loaded(Expr load, CType type) const {
  const std::string element =
      fmt::format("{}[{}]", scope_.name_of(load->buffer), IndexOf(load));
  if (type.lanes == 1) return {element};
  const int64_t stride = LaneStride(load);
  if (stride == 1 && load->dtype == type.dtype)
    return {fmt::format("{}(&{})", routines_.Use("load", type), element)};
  const std::string from = SuffixOf({load->dtype});
  if (stride == 1 && SizeOf(load->dtype) < 4 && load->dtype != DType::kBool)
    return {
        fmt::format("{}(&{})", routines_.Use("widen:" + from, type), element)};
  return {fmt::format("{}(&{}, {})", routines_.Use("gather:" + from, type),
                      element, stride)};
}

std::string ExpressionPrinter::Assignment(Expr target, Expr value) const {
  const CType type = target->type();
  const std::string text = As(value, type).text;
  const std::string element = Loaded(target, {type.dtype}).text;
  if (type.lanes == 1) return fmt::format("{} = {};", element, text);
  const int64_t stride = LaneStride(target);
  if (stride == 1)
    return fmt::format("{}(&{}, {});", routines_.Use("store", type), element,
                       text);
  return fmt::format("{}(&{}, {}, {});", routines_.Use("scatter", type),
                     element, stride, text);
}

CText ExpressionPrinter::As(Expr x, CType type) const {
  if (x->lanes == type.lanes) return operand_(x);
  return {
      fmt::format("{}({})", routines_.Use("splat", type), operand_(x).text)};
}

CText ExpressionPrinter::Mask(Expr x, CType type) const {
  if (x->lanes == type.lanes) return operand_(x);
  return {As(x, type).text + " != 0", CText::kLoose};
}

CText ExpressionPrinter::Called(std::string_view routine, CType type,
                                const std::vector<Expr>& arguments) const {
  std::vector<std::string> texts;
  for (const Expr argument : arguments)
    texts.push_back(As(argument, type).text);
  return {fmt::format("{}({})", routines_.Use(routine, type), Join(texts))};
}

CText ExpressionPrinter::Converted(Expr cast) const {
  const Expr x = cast->operands[0];
  const CType type = cast->type();
  if (type.lanes > 1 && x->kind == Term::kLoad) return Loaded(x, type);
  if (type.lanes > 1) {
    const std::string mask = operand_(x).text;
    return {fmt::format("{}({}, {splat}(1), {splat}(0))",
                        routines_.Use("select", type), mask,
                        fmt::arg("splat", routines_.Use("splat", type)))};
  }
  if (IsFloat(x->dtype) && !IsFloat(type.dtype))
    return Called("saturate:" + SuffixOf({x->dtype}), type, {x});
  return {
      fmt::format("({}){}", TypeName(type), operand_(x).Within(CText::kUnary)),
      CText::kUnary};
}

// Of ?:, ||, && and !.
CText ExpressionPrinter::Logic(Expr term) const {
  const CType type = VectorOf(term);
  const std::vector<Expr>& x = term->operands;
  const bool is_select = term->function == Function::kSelect;
  const std::string first =
      (is_select ? operand_(x[0]) : Mask(x[0], type)).Within(CText::kUnary);
  if (term->function == Function::kNot) {
    if (type.lanes == 1) return {'!' + first, CText::kLoose};
    return {first + " == 0", CText::kLoose};
  }
  if (!is_select) {
    const std::string_view symbol =
        InfoOf(term->function).name.substr(type.lanes > 1);
    return {fmt::format("{} {} {}", first, symbol,
                        Mask(x[1], type).Within(CText::kUnary)),
            CText::kLoose};
  }
  const CText a = As(x[1], type), b = As(x[2], type);
  if (x[0]->lanes == 1)
    return {fmt::format("{} ? {} : {}", first, a.Within(CText::kSum),
                        b.Within(CText::kSum)),
            CText::kLoose};
  return {fmt::format("{}({}, {}, {})", routines_.Use("select", type), first,
                      a.text, b.text)};
}

CText ExpressionPrinter::Applied(Expr term) const {
  using enum Function;
  const Function f = term->function;
  if (f == kSelect || f == kOr || f == kAnd || f == kNot) return Logic(term);
  const std::vector<Expr>& x = term->operands;
  const CType type = {x[0]->dtype, term->lanes};
  // The routines for integers wrap around, and give a compiler no cause to
  // warn.
  if (!IsFloat(type.dtype) || InfoOf(f).precedence == 0)
    return Called(RoutineOf(f), type, x);
  if (f == kNeg)
    return {'-' + operand_(x[0]).Within(CText::kAtom), CText::kUnary};
  const CText::Precedence own = f == kMul || f == kDiv   ? CText::kProduct
                                : f == kAdd || f == kSub ? CText::kSum
                                                         : CText::kLoose;
  const auto tighter = static_cast<CText::Precedence>(own + 1);
  const std::string left =
      operand_(x[0]).Within(own == CText::kLoose ? tighter : own);
  return {fmt::format("{} {} {}", left, InfoOf(f).name,
                      operand_(x[1]).Within(tighter)),
          own};
}

CText ExpressionPrinter::Spell(Expr term) const {
  if (term->kind == Term::kConstant) {
    const std::string text = Literal(term->dtype, term->bits);
    return {text,
            text[0] == '-' || text[0] == '(' ? CText::kUnary : CText::kAtom};
  }
  if (term->kind == Term::kIndex)
    return {scope_.IndexText(term->index), CText::kSum};
  if (term->kind == Term::kCast) return Converted(term);
  if (term->kind == Term::kApply) return Applied(term);
  if (term->kind == Term::kFold)
    return Called(fmt::format("fold:{}", RoutineOf(term->function)),
                  term->operands[0]->type(), term->operands);
  const CText loaded = Loaded(term, VectorOf(term));
  if (term->dtype != DType::kBool || term->lanes == 1) return loaded;
  return {loaded.text + " != 0", CText::kLoose};
}

}  // namespace doppio::codegen
