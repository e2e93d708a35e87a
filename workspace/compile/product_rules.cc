// Matrix products and fully connected layers.

#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// A stack of matrices, perhaps transposed.
struct Factor {
  int64_t rows() const { return stored.shape()[transposed ? -1 : -2]; }
  int64_t columns() const { return stored.shape()[transposed ? -2 : -1]; }
  Expr At(const Emitter& e, const Index& batch, const Affine& row,
          const Affine& column) const {
    return e.Read(stored, Joined(batch, transposed ? Index{column, row}
                                                   : Index{row, column}));
  }

  Operand stored;
  bool transposed = false;
};

// The axes from `axis` on are its columns.
Operand AsMatrix(const Operand& x, int64_t axis) {
  return x.As({x.shape().First(axis).size(), x.shape().From(axis).size()});
}

// Writes finish(A B, column), with the batches broadcast.
void WriteProduct(const Site& s, const Factor& a, const Factor& b,
                  const std::function<Expr(Expr, const Affine&)>& finish = {}) {
  const Shape batch =
      Broadcast(a.stored.shape().First(-2), b.stored.shape().First(-2));
  const Index outer = s.Over(batch);
  const Affine i = s.Over(a.rows()), j = s.Over(b.columns()),
               k = s.Over(a.columns());
  const Expr sum =
      s.p.Sum({k}, s.p.Formula("a, b -> a * b",
                               {a.At(s, outer, i, k), b.At(s, outer, k, j)}));
  s.Write(s.out(0).As(batch.Append(a.rows()).Append(b.columns())),
          Joined(outer, {i, j}), finish ? finish(sum, j) : sum);
}

void LowerLayer(const Site& s) {
  const bool is_dense = s.type() == "Dense";
  WriteProduct(s, {AsMatrix(s.in(0), is_dense ? -1 : s.node.Int("axis"))},
               {AsMatrix(s.in(1), is_dense ? 1 : s.node.Int("axis_w")),
                s.type() == "FC"},
               [&](Expr y, const Affine& column) {
                 if (s.has(2))
                   y = s.p.Apply(Function::kAdd,
                                 {y, s.Read(s.in(2).Flat(), {column})});
                 return Activated(s, y);
               });
}

Factor FactorOfProduct(const Site& s, int input) {
  const std::string side = input == 0 ? "a" : "b";
  const Operand x = s.in(input);
  const bool transposed = s.node.Int("trans_" + side);
  if (s.type() == "MatMul") {
    const std::string axis = "axis_" + side;
    return {AsMatrix(x, s.node.FindArg(axis) ? s.node.Int(axis) : 1),
            transposed};
  }
  if (x.shape().rank() == 1) return {x.As({x.size(), 1}), input == 0};
  return {x, transposed || s.node.Int("adj_" + side)};
}

void LowerMatMul(const Site& s) {
  const Factor a = FactorOfProduct(s, 0);
  WriteProduct(s, a, FactorOfProduct(s, 1));
}

void LowerGram(const Site& s) {
  WriteProduct(s, {s.in(0), true}, {s.in(0)}, [&](Expr y, const Affine&) {
    return s.p.Apply(Function::kMul,
                     {y, s.p.Number(y->dtype, s.node.Float("scale"))});
  });
}

}  // namespace

Rules ProductRules() {
  static constexpr Rule kRules[] = {{"FC FCTransposed Dense", LowerLayer},
                                    {"MatMul BatchMatMul", LowerMatMul},
                                    {"Gram", LowerGram}};
  return kRules;
}

}  // namespace doppio::codegen
