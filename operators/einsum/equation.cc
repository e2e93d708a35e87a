#include "doppio/operators/einsum/equation.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio::einsum {
namespace {

bool IsLetter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string ParseTerm(std::string_view text, bool may_group) {
  std::string term;
  bool in_group = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("...")) {
      DOPPIO_ENFORCE(!HasLabel(term, kEllipsis), "\"{}\" has two ellipses",
                     text);
      i += 2;
    } else if (may_group && text[i] == (in_group ? ')' : '(')) {
      in_group = !in_group;
    } else {
      DOPPIO_ENFORCE(IsLetter(text[i]),
                     "\"{}\" must be letters, with at most one \"...\"", text);
    }
    term += text[i];
  }
  DOPPIO_ENFORCE(!in_group, "\"{}\" lacks a \")\"", text);
  return term;
}

std::string ReplaceEllipsis(std::string term, std::string_view labels) {
  const size_t at = term.find(kEllipsis);
  return at == std::string::npos ? term : term.replace(at, 1, labels);
}

std::string TermText(const std::string& term) {
  return ReplaceEllipsis(term, "...");
}

std::string NumberedLabels(int count) {
  std::string labels;
  while (count > 0) labels += static_cast<char>(count--);
  return labels;
}

std::string LabelText(char label) {
  return IsLetter(label) ? std::string(1, label) : "...";
}

}  // namespace

Equation Equation::Parse(std::string_view text, Extension extension) {
  std::string compact(text), all;
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string_view left = std::string_view(compact).substr(0, arrow);
  Equation equation;
  for (size_t begin = 0; begin <= left.size();) {
    const size_t end = std::min(left.find(',', begin), left.size());
    all += equation.operands.emplace_back(
        ParseTerm(left.substr(begin, end - begin), false));
    begin = end + 1;
  }
  std::string& result = equation.result;
  if (arrow == std::string::npos) {
    if (HasLabel(all, kEllipsis)) result += kEllipsis;
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::ranges::count(all, label) == 1) result += label;
    }
    return equation;
  }
  result =
      ParseTerm(compact.substr(arrow + 2), extension == Extension::kGroups);
  if (!HasLabel(all, kEllipsis)) std::erase(result, kEllipsis);
  for (const char label : result) {
    if (!IsLetter(label)) continue;
    DOPPIO_ENFORCE(HasLabel(all, label),
                   "the result of \"{}\" has \"{}\", which no operand has",
                   text, label);
    DOPPIO_ENFORCE(extension == Extension::kRepeats ||
                       std::ranges::count(result, label) == 1,
                   "the result of \"{}\" has \"{}\" twice", text, label);
  }
  return equation;
}

std::string Equation::ToString() const {
  std::string text;
  for (const std::string& term : operands) text += TermText(term) + ',';
  text.pop_back();
  return text + "->" + TermText(result);
}

void Equation::EnforceOperands(size_t count) const {
  DOPPIO_ENFORCE(count == operands.size(), "\"{}\" is for {} operands, got {}",
                 ToString(), operands.size(), count);
}

Equation ForRanks(const Equation& equation, std::span<const int> ranks) {
  equation.EnforceOperands(ranks.size());
  Equation spelled;
  int longest = 0;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const std::string& term = equation.operands[i];
    const bool is_open = HasLabel(term, kEllipsis);
    const auto unnamed = ranks[i] - std::ssize(term) + is_open;
    DOPPIO_ENFORCE(is_open ? unnamed >= 0 : unnamed == 0,
                   "\"{}\" does not fit the {} axes of operand {}",
                   TermText(term), ranks[i], i);
    const int count = static_cast<int>(unnamed);
    spelled.operands.push_back(ReplaceEllipsis(term, NumberedLabels(count)));
    longest = std::max(longest, count);
  }
  spelled.result = ReplaceEllipsis(equation.result, NumberedLabels(longest));
  return spelled;
}

SizedEquation::SizedEquation(const Equation& equation,
                             std::span<const Shape> shapes) {
  std::vector<int> ranks;
  for (const Shape& shape : shapes) ranks.push_back(shape.rank());
  Equation::operator=(ForRanks(equation, ranks));
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape& shape = shapes[i];
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const char label = operands[i][axis];
      const auto first = static_cast<int64_t>(operands[i].find(label));
      DOPPIO_ENFORCE(shape[axis] == shape[first],
                     "the diagonal \"{}\" of {} needs equal extents", label,
                     shape);
      int64_t& extent = extents.emplace(label, 1).first->second;
      DOPPIO_ENFORCE(
          extent == 1 || shape[axis] == 1 || shape[axis] == extent,
          "\"{}\" has the extent {}, but {} in operand {}, which is {}",
          LabelText(label), extent, shape[axis], i, shape);
      if (extent == 1) extent = shape[axis];
    }
  }
}

Shape SizedEquation::ShapeOf(std::string_view term) const {
  Shape shape;
  bool in_group = false;
  int64_t extent = 1;
  for (const char label : term) {
    if (label == '(' || label == ')') {
      in_group = label == '(';
    } else {
      extent = CheckedMul(extent, extents.at(label));
    }
    if (in_group) continue;
    shape = shape.Append(extent);
    extent = 1;
  }
  return shape;
}

}  // namespace doppio::einsum
