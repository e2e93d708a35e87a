// TopK and its gradient.

#include "doppio/core/error.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

void LowerTopK(const Site& s) {
  const Shape lines = AroundAxis(s.shape(0), s.node.Int("axis"));
  const Shape kept = lines.With(
      1, s.has(1) ? s.elements(1).value().Cast(DType::kInt64).data<int64_t>()[0]
                  : s.node.Int("k"));
  const Operand x = s.in(0).As(lines),
                places = s.Temporary("places", {DType::kInt32, kept});
  s.Fill(places, s.p.Position(-1));
  if (x.size() > 0 && places.size() > 0) {
    s.ForEach(lines.With(1, 1), [&](const Emitter& e, const Index& line) {
      e.Call("top_k", {x.dtype()},
             {e.Count(lines[1]),
              e.Count(kept[1]),
              e.Count(lines[2]),
              {x.buffer, x.At(line)},
              {places.buffer, places.At(line), true}});
    });
  }
  const Index at = s.Over(kept);
  const Expr place = s.Read(places, at);
  const Affine start = x.At({at[0], 0, at[2]});
  if (s.wants(0)) {
    const Expr row = s.p.Apply(Function::kMax, {place, s.p.Position(0)});
    s.Write(s.out(0).As(kept), at,
            s.p.Formula("x, is_missing -> is_missing ? 0 : x",
                        {s.p.Load(x.buffer, start, row, lines[2]),
                         s.p.Formula("i -> i < 0", {place})}));
  }
  if (s.wants(1)) s.Write(s.out(1).As(kept), at, place);
  if (!s.wants(2)) return;
  s.Write(s.out(2).As(kept), at,
          s.p.Formula(
              "i, start, step -> i < 0 ? -1 : start + i * step",
              {place, s.p.Position(start - x.offset), s.p.Position(lines[2])}));
}

void LowerTopKGradient(const Site& s) {
  DOPPIO_ENFORCE(!s.node.Int("gather"), "TopK has no second derivative in C");
  const int64_t axis = s.node.Int("axis");
  const Operand dx = s.out(0).As(AroundAxis(s.shape(2), axis)),
                dy = s.in(0).As(AroundAxis(s.shape(0), axis));
  const Index at = s.Over(dy.shape());
  const Expr place = s.Read(s.in(1).As(dy.shape()), at);
  s.FailIf(at,
           s.p.Formula("i, n -> i < -1 || i >= n",
                       {place, s.p.Position(dx.shape()[1])}),
           "an index is out of range");
  const Expr row =
      s.p.Cast(s.p.Formula("i -> max(i, 0)", {place}), DType::kInt32);
  s.Fill(dx, s.p.Number(dx.dtype(), 0));
  s.Write(at,
          {{s.p.Load(dx.buffer, dx.At({at[0], 0, at[2]}), row, dx.shape()[2]),
            s.p.Formula("dy, i -> i < 0 ? 0 : dy", {s.Read(dy, at), place}),
            Function::kAdd}});
}

}  // namespace

Rules RankingRules() {
  static constexpr Rule kRules[] = {{"TopK", LowerTopK},
                                    {"TopKGradient", LowerTopKGradient}};
  return kRules;
}

}  // namespace doppio::codegen
