// Einsum, as transposes, sums and matrix products.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/einsum/equation.h"
#include "doppio/operators/einsum/plain.h"

namespace doppio::einsum {
namespace {

struct Labelled {
  Value value;
  std::string labels;
};

// Each of `labels` that is, or is not, among `others`, once.
std::string Select(const std::string& labels, const std::string& others,
                   bool among) {
  std::string chosen;
  for (const char label : labels) {
    if (HasLabel(others, label) == among && !HasLabel(chosen, label))
      chosen += label;
  }
  return chosen;
}
std::string Among(const std::string& labels, const std::string& others) {
  return Select(labels, others, true);
}
std::string Except(const std::string& labels, const std::string& others) {
  return Select(labels, others, false);
}

std::string EllipsisOf(const std::string& labels) {
  return Among(labels, {kEllipsis});
}
std::string LettersOf(const std::string& labels) {
  return Except(labels, {kEllipsis});
}

std::string AsOneAxis(const std::string& labels) { return "(" + labels + ")"; }
// An axis of extent 1 in place of each label.
std::string AsUnitAxes(const std::string& labels) {
  std::string axes;
  for (size_t i = 0; i < labels.size(); ++i) axes += "()";
  return axes;
}

// Writes the steps. An ellipsis is moved to the front, where the products
// broadcast it and the other axes can be counted from the end.
class Contractor {
 public:
  explicit Contractor(Builder& builder) : builder_(builder) {}

  Value ShapeOf(const std::vector<Labelled>& operands,
                const std::string& result) const {
    Equation equation = {{}, result};
    Values values;
    for (const Labelled& x : operands) {
      equation.operands.push_back(x.labels);
      values.push_back(x.value);
    }
    return builder_.Op("EinsumShape", values,
                       {{"equation", equation.ToString()}});
  }

  Labelled Arranged(const Labelled& x, const std::string& labels) const {
    if (x.labels == labels) return x;
    return {
        builder_.Op("EinsumTranspose", {x.value},
                    {{"equation", Equation{{x.labels}, labels}.ToString()}}),
        labels};
  }

  // Takes diagonals, and sums over the letters that are not kept.
  Labelled Summed(const Labelled& x, const std::string& kept) const {
    const std::string letters = LettersOf(x.labels);
    std::vector<int64_t> axes;
    for (int64_t i = 0; i < std::ssize(letters); ++i) {
      if (!HasLabel(kept, letters[i])) axes.push_back(i - std::ssize(letters));
    }
    if (axes.empty()) return x;
    const std::string front = EllipsisOf(x.labels);
    return {builder_.Op("ReduceSum", {Arranged(x, front + letters).value},
                        {{"axes", axes}, {"keepdims", 0}}),
            front + Among(letters, kept)};
  }

  // The result has the labels that are kept, and any ellipsis.
  Labelled Product(Labelled a, Labelled b, const std::string& kept) const {
    a = Summed(a, kept + b.labels);
    b = Summed(b, kept + a.labels);
    const std::string shared = Among(LettersOf(a.labels), b.labels);
    const std::string batch = Among(shared, kept), inner = Except(shared, kept);
    const std::string rows = Except(LettersOf(a.labels), shared),
                      columns = Except(LettersOf(b.labels), shared);
    const std::string labels =
        EllipsisOf(a.labels + b.labels) + batch + rows + columns;
    if (inner.empty()) {
      return {builder_.Op("Mul", {Spread(a, batch + rows, columns, ""),
                                  Spread(b, batch, rows, columns)}),
              labels};
    }
    // Each side is read in the order that leaves its last axis in place.
    const bool flip_a = !HasLabel(inner, a.labels.back()),
               flip_b = HasLabel(inner, b.labels.back());
    const Value y =
        builder_.Op("BatchMatMul",
                    {Matrices(a, b, {batch, rows, inner}, !flip_a),
                     Matrices(b, a, {batch, columns, inner}, flip_b)},
                    {{"trans_a", flip_a}, {"trans_b", flip_b}});
    return {builder_.Op("Reshape", {y, ShapeOf({a, b}, labels)}), labels};
  }

  // x with exactly these labels, which it has.
  Value Finished(Labelled x, const std::string& labels) const {
    x = Summed(x, labels);
    if (EllipsisOf(x.labels) == EllipsisOf(labels))
      return Arranged(x, labels).value;
    const Value stacked = Reshaped(Arranged(x, kEllipsis + labels),
                                   AsOneAxis({kEllipsis}) + labels);
    return builder_.Op("ReduceSum", {stacked},
                       {{"axes", {0}}, {"keepdims", 0}});
  }

 private:
  // The letters of one side of a product.
  struct Roles {
    std::string batch, outer, inner;
  };

  Value Reshaped(const Labelled& x, const std::string& axes) const {
    return builder_.Op("Reshape", {x.value, ShapeOf({x}, axes)});
  }

  // x with the axes `before` and `after`, and an extent of 1 for each that it
  // lacks between them.
  Value Spread(const Labelled& x, const std::string& before,
               const std::string& lacking, const std::string& after) const {
    const std::string front = EllipsisOf(x.labels) + before;
    const Labelled arranged = Arranged(x, front + after);
    if (lacking.empty()) return arranged.value;
    return Reshaped(arranged, front + AsUnitAxes(lacking) + after);
  }

  Value Matrices(const Labelled& x, const Labelled& other, const Roles& roles,
                 bool inner_last) const {
    const std::string front = EllipsisOf(x.labels) + roles.batch;
    const std::string &first = inner_last ? roles.outer : roles.inner,
                      &last = inner_last ? roles.inner : roles.outer;
    Labelled arranged = Arranged(x, front + first + last);
    // A product broadcasts its batch, but not the axes that it sums over.
    const Value inner = ShapeOf(
        {x, other}, roles.inner + (inner_last ? "" : AsUnitAxes(roles.outer)));
    arranged.value = builder_.Op("Expand", {arranged.value, inner});
    return Reshaped(arranged, front + AsOneAxis(first) + AsOneAxis(last));
  }

  Builder& builder_;
};

struct Einsum {
  std::string text;
  Equation equation;

  void Describe(Schema& s) {
    s.Doc(
         "Sums of products in Einstein's notation, as in NumPy: `ij,jk->ik` is "
         "a matrix product, and `ii->` a trace. Labels that the result lacks "
         "are summed over, and extents of 1 broadcast. The operands are "
         "multiplied from left to right, except that one that shares no letter "
         "with the product so far waits for those that do.")
        .Input("X", "All of one type.", kVariadic)
        .Output("Y")
        .Arg("equation", &text,
             "A letter for each axis, or `...` for any number of them. Without "
             "`->`, the result has the `...` and then the letters that occur "
             "once, in alphabetical order with capitals first.")
        .Required();
  }

  void ParseArguments() { equation = Equation::Parse(text); }

  void Expand(Builder& b) const {
    equation.EnforceOperands(b.num_inputs());
    const Contractor steps(b);
    const std::string& result = equation.result;
    std::vector<Labelled> rest;
    for (int i = 0; i < b.num_inputs(); ++i)
      rest.push_back({b.input(i), equation.operands[i]});
    const Value shape = steps.ShapeOf(rest, result);
    // So a mistake is reported once, and not again by each step.
    for (Labelled& x : rest) x.value = b.Op("Provided", {x.value, shape});
    Labelled y = rest.front();
    rest.erase(rest.begin());
    while (!rest.empty()) {
      auto next = std::ranges::find_if(rest, [&](const Labelled& x) {
        return !Among(LettersOf(x.labels), y.labels).empty();
      });
      if (next == rest.end()) next = rest.begin();
      Labelled x = *next;
      rest.erase(next);
      std::string kept = result;
      for (const Labelled& later : rest) kept += later.labels;
      // The side with the result's last axis goes right, to save a transpose.
      if (!result.empty() && HasLabel(y.labels, result.back()) &&
          !HasLabel(x.labels, result.back()) &&
          !Among(Except(x.labels, y.labels), kept).empty()) {
        std::swap(x, y);
      }
      y = steps.Product(y, x, kept);
    }
    b.SetOutput(0, steps.Finished(y, result));
  }

  template <class T>
  void Reference(Each<In<T>> x, Result<T> y) const {
    std::vector<In<T>> operands;
    for (int i = 0; i < x.size(); ++i) operands.push_back(x[i]);
    PlainEinsum(equation, operands, y);
  }

  void Examples(Samples& s) const {
    const auto add = [&](std::string_view labels,
                         std::initializer_list<Sample> x) -> Example& {
      return s.Add(labels, x, {{"equation", labels}});
    };
    // Sums are taken before products where they can be, which gives other
    // results than the definition for infinities.
    const auto finite = [](const Shape& shape) {
      return Uniform(shape, -2, 2);
    };
    const int64_t l = s.Size(0, 3), m = s.Size(0, 5), n = s.Size(0, 9);
    const Sample square = Given({2, 2}, {1, 2, 3, 4});
    add("ii", {square}).Gives({Given({}, {5})});
    add("ba", {square}).Gives({Given({2, 2}, {1, 3, 2, 4})});
    add("ij, kj -> ki", {square, Given({1, 2}, {1, 10})})
        .Gives({Given({1, 2}, {21, 43})});
    add("...ii->...i", {Normal({l, m, m})});
    add("i...j->j", {Normal({l, 2, m, n})});
    add("bqhd,bkhd->bhqk", {finite({2, l, 2, n}), finite({2, m, 2, n})});
    add("...ji,j...k", {finite({l, 1, m, 2}), finite({m, 3, n})});
    add("ijk,kjl->li", {finite({2, 1, n}), finite({1, m, l})});
    add("i,j,iij,jk->",
        {finite({l}), finite({m}), finite({l, l, m}), finite({m, 2})});
    add("ij,,kj->jki", {finite({l, n}), finite({}), finite({m, 1})});
    const Sample x = Normal({2, 3});
    add("ij,jk", {x, x}).Fails("\"j\" has the extent 3, but 2");
    add("ii->i", {x}).Fails("needs equal extents");
    add("i", {x}).Fails("does not fit the 2 axes");
    add("ij,j", {x}).Fails("is for 2 operands");
    add("ij->k", {x}).Fails("no operand has");
    add("ij->ii", {x}).Fails("twice");
    add("i..j", {x}).Fails("must be letters");
    add("...i...", {x}).Fails("two ellipses");
  }
};

}  // namespace

void RegisterContraction(Registry& r) { r.AddRealAndComplex<Einsum>("Einsum"); }

}  // namespace doppio::einsum
