// Einstein's notation, such as "...ij,jk->...ik".

#ifndef DOPPIO_OPERATORS_EINSUM_EQUATION_H_
#define DOPPIO_OPERATORS_EINSUM_EQUATION_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/shape.h"

namespace doppio::einsum {

// A term is a string of labels: a letter for an axis, and this one character
// for an ellipsis.
constexpr char kEllipsis = '.';

inline bool HasLabel(std::string_view term, char label) {
  return term.find(label) != std::string_view::npos;
}

struct Equation {
  // What a result may hold beyond Einsum's.
  enum class Extension { kNone, kRepeats, kGroups };

  // Without "->", the result is the ellipsis and then the letters that occur
  // once, capitals first. Throws if the text is malformed.
  static Equation Parse(std::string_view text,
                        Extension extension = Extension::kNone);
  std::string ToString() const;

  void EnforceOperands(size_t count) const;

  std::vector<std::string> operands;
  std::string result;
};

// An equation for operands of known ranks. Its terms have a label for each
// axis: those of an ellipsis are small numbers, which count from its end.
// Throws if the ranks do not fit.
Equation ForRanks(const Equation& equation, std::span<const int> ranks);

// The same for known shapes, with the extent that each label broadcasts to.
struct SizedEquation : Equation {
  // Throws if the shapes do not fit.
  SizedEquation(const Equation& equation, std::span<const Shape> shapes);

  // The labels of a group in parentheses make one axis.
  Shape ShapeOf(std::string_view term) const;

  std::map<char, int64_t> extents;
};

}  // namespace doppio::einsum

#endif  // DOPPIO_OPERATORS_EINSUM_EQUATION_H_
