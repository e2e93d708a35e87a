// Matrix products, tensor trains, and the parts of matrices.

#include <algorithm>
#include <string>

#include "doppio/operators/einsum/equation.h"
#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

Ref Flipped(Ref x) { return MoveAxis(x, -1, -2); }

Refs WriteLayer(Call& c) {
  DOPPIO_ENFORCE(!c.Int("float16_compute"), "float16_compute is not supported");
  const Ref x = c[0];
  const int64_t axis = x->Axis(c.Int("axis", -1));
  const Ref rows = AsMatrix(x, axis);
  const Ref w = Cast(AsMatrix(c[1], c.Int("axis_w", 1)), x->dtype);
  const bool is_flipped = c.type() == "FC";
  const int64_t features = w->dims[is_flipped], outputs = w->dims[!is_flipped];
  DOPPIO_ENFORCE(
      rows->dims[1] == features || AnyOpen({rows->dims[1], features}),
      "X has {} features, but W takes {}", rows->dims[1], features);
  DOPPIO_ENFORCE(IsFloat(x->dtype), "X must be float32 or float64, got {}",
                 x->dtype);
  const Ref bias = c.Optional(2) ? Reshape(c[2], {outputs}) : nullptr;
  if (axis > 1 && axis == x->rank() - 1) {
    const Ref y = MatMul(x, is_flipped ? Flipped(w) : w);
    return {c.Activated(bias ? Binary("Add", y, bias) : y)};
  }
  const Ref y = c.w.Op("Gemm", {rows, w, bias}, x->dtype,
                       {rows->dims[0], outputs}, {{"transB", is_flipped}});
  return {Reshape(c.Activated(y), Joined(x->First(axis), {outputs}))};
}

// One side of a product as a stack of matrices, ready to be multiplied.
struct ProductSide {
  ProductSide(Call& c, Ref x, char side) {
    const auto name = [&](const char* stem) {
      return fmt::format("{}_{}", stem, side);
    };
    const bool is_flipped = c.Int(name("trans")) | c.Int(name("adj"));
    if (c.Find(name("axis"))) x = AsMatrix(x, c.Int(name("axis")));
    is_vector = x->rank() == 1;
    if (is_vector) x = AlignAt(x, (side == 'a') != is_flipped, 2);
    stored = x->dims;
    matrices = is_flipped ? Flipped(x) : x;
  }

  bool is_vector;
  Ints stored;
  Ref matrices;
};

Refs WriteMatMul(Call& c) {
  c.Ignore("broadcast");
  const ProductSide a(c, c[0], 'a'), b(c, c[1], 'b');
  const Ref y = MatMul(a.matrices, b.matrices);
  Ints dims = y->First(-2);
  if (!a.is_vector) dims.push_back(y->dim(-2));
  if (!b.is_vector || dims.empty()) dims.push_back(y->dim(-1));
  return {Reshape(y, dims)};
}

Refs WriteAsMatrix(Call& c) {
  const ProductSide a(c, c[1], 'a'), b(c, c[2], 'b');
  const int64_t which = c.Int("which");
  if (which == 0 || which == 1)
    return {Reshape(c[0], (which == 0 ? a : b).stored)};
  // The product itself is not needed, so its batch is taken from X.
  const int64_t axes = std::max(a.matrices->rank(), b.matrices->rank()) - 2;
  return {Reshape(c[0], Joined(c[0]->First(axes),
                               {a.matrices->dim(-2), b.matrices->dim(-1)}))};
}

einsum::Equation EquationFor(Call& c, einsum::Equation::Extension extension) {
  std::vector<int> ranks;
  for (const Ref x : c.inputs) ranks.push_back(static_cast<int>(x->rank()));
  return ForRanks(einsum::Equation::Parse(c.Text("equation"), extension),
                  ranks);
}

Refs WriteEinsumShape(Call& c) {
  const auto equation = EquationFor(c, einsum::Equation::Extension::kGroups);
  const auto extent_of = [&](char label) {
    int64_t extent = 1;
    for (size_t i = 0; i < c.inputs.size(); ++i) {
      const size_t axis = equation.operands[i].find(label);
      if (axis == std::string::npos) continue;
      const int64_t other = c[i]->dims[axis];
      const int64_t both = BroadcastDims({extent}, {other})[0];
      extent = both != kUnknown
                   ? both
                   : c.w.ElementsOf(
                         Formula("a, b -> a == 1 ? b : a",
                                 {c.w.List({extent}), c.w.List({other})}))[0];
    }
    return extent;
  };
  Ints dims;
  bool in_group = false;
  for (const char label : equation.result) {
    if (!in_group) dims.push_back(1);
    if (label == '(' || label == ')') {
      in_group = label == '(';
    } else {
      dims.back() = c.w.Extent(dims.back(), '*', extent_of(label));
    }
  }
  return {c.w.List(dims)};
}

// The diagonal of the last two axes.
Ref Diagonal(Ref x) {
  OnnxWriter& w = *x->writer;
  const Ref places = Formula(
      "i, n -> i * (n + 1)",
      {Iota(w, w.Extent(x->dim(-2), '<', x->dim(-1))), w.List({x->dim(-1)})});
  return Gather(Reshape(x, Joined(x->First(-2), {w.Product(x->From(-2))})),
                places, -1);
}

// The column less the row, for matrices of these extents.
Ref DiagonalNumbers(OnnxWriter& w, int64_t rows, int64_t columns) {
  return Binary("Sub", Iota(w, columns), AlignAt(Iota(w, rows), 0, 2));
}

// `other`, but for the diagonal of its last two axes.
Ref WithDiagonal(Ref diagonal, Ref other, int64_t rows, int64_t columns) {
  OnnxWriter& w = *other->writer;
  diagonal = PadAxis(diagonal, -1, 0, w.Extent(rows, '-', diagonal->dim(-1)));
  return Where(Cast(DiagonalNumbers(w, rows, columns), DType::kBool), other,
               AlignAt(diagonal, 0, diagonal->rank() + 1));
}

Refs WriteEinsumTranspose(Call& c) {
  const auto equation = EquationFor(c, einsum::Equation::Extension::kRepeats);
  const std::string& wanted = equation.result;
  std::string labels = equation.operands[0];
  Ref x = c[0];
  const auto move_last = [&](char label) {
    const size_t axis = labels.find(label);
    x = MoveAxis(x, static_cast<int64_t>(axis), -1);
    labels = labels.erase(axis, 1) + label;
  };
  for (const char label : wanted) {
    if (std::ranges::count(labels, label) == 1) continue;
    for (move_last(label); std::ranges::count(labels, label) > 1;) {
      move_last(label);
      x = Diagonal(x);
      labels.pop_back();
    }
  }
  for (const char label : wanted) {
    while (std::ranges::count(labels, label) <
           std::ranges::count(wanted, label)) {
      move_last(label);
      x = WithDiagonal(x, Filled(x, {}), x->dim(-1), x->dim(-1));
      labels += label;
    }
  }
  Ints axes;
  for (const char label : wanted) {
    axes.push_back(static_cast<int64_t>(labels.find(label)));
    labels[axes.back()] = ' ';
  }
  return {Transpose(x, axes)};
}

Refs WriteBandPart(Call& c) {
  const Ref inside = Formula(
      "d, lower, upper -> (lower < 0 || -d <= lower) && "
      "(upper < 0 || d <= upper)",
      {DiagonalNumbers(c.w, c[0]->dim(-2), c[0]->dim(-1)),
       c.w.List({c.Int("num_lower")}), c.w.List({c.Int("num_upper")})});
  return {Where(Cast(inside, DType::kBool), c[0], Filled(c[0], {}))};
}

// C[d] = A' B[d], for A of [k, m] and B read as [d, k, n].
Ref Contracted(Ref a, Ref b, int64_t n) {
  OnnxWriter& w = *a->writer;
  const int64_t k = a->dim(0);
  const int64_t count = w.Extent(w.Product(b->dims), '/', w.Extent(k, '*', n));
  if (n == 1) return MatMul(Reshape(b, {count, k}), a);
  return MatMul(Flipped(a), Reshape(b, {count, k, n}));
}

Refs WriteTTContraction(Call& c) {
  const Ref y =
      Contracted(Reshape(c[0], {c.Int("K"), c.Int("M")}), c[1], c.Int("N"));
  return {Reshape(y, {c.w.Product(y->dims)})};
}

Refs WriteTTContractionGradient(Call& c) {
  const int64_t k = c.Int("K"), m = c.Int("M"), n = c.Int("N");
  const int64_t count =
      c.w.Extent(c.w.Product(c[2]->dims), '/', CheckedMul(k, n));
  const Ref dc = Reshape(c[0], {count, m, n}), b = Reshape(c[2], {count, k, n});
  return {Reduce("ReduceSum", MatMul(b, Flipped(dc)), {0}, false),
          Reshape(MatMul(c[1], dc), c[2]->dims)};
}

// The cores in the order stored, each as a matrix.
Refs Cores(Call& c, Ref flat) {
  const Ints in = c.List("inp_sizes"), out = c.List("out_sizes"),
             ranks = c.List("tt_ranks");
  DOPPIO_ENFORCE(out.size() == in.size() && ranks.size() == in.size() + 1,
                 "inp_sizes, out_sizes and tt_ranks do not fit each other");
  Refs cores;
  int64_t start = 0;
  for (size_t k = in.size(); k-- > 0;) {
    const Ints dims = {CheckedMul(in[k], ranks[k + 1]),
                       CheckedMul(ranks[k], out[k])};
    const int64_t size = c.w.Product(dims);
    cores.push_back(Reshape(Slice(flat, 0, start, size), dims));
    start += size;
  }
  return cores;
}

Refs WriteTTJoin(Call& c) {
  c.Ignore("*");  // They say what shapes the cores must have.
  Refs parts;
  for (const Ref core : c.inputs)
    parts.push_back(Reshape(core, {c.w.Product(core->dims)}));
  return {Concat(parts, 0)};
}

Refs WriteTT(Call& c) {
  Ints out = c.List("out_sizes");
  Ref y = c[0];
  int64_t done = 1;
  for (const Ref core : Cores(c, c[2])) {
    y = Contracted(core, y, done);
    done = CheckedMul(done, out.back());
    out.pop_back();
  }
  y = Reshape(y, Joined(c[0]->First(c.Int("axis")), {done}));
  return {c.Activated(Binary("Add", y, c[1]))};
}

Refs WriteTTPad(Call& c) {
  const int64_t rows = c[0]->dim(0), scale = c.Int("scale");
  const int64_t added = c.w.Extent(
      c.w.Extent(scale, '-', c.w.Extent(rows, '%', scale)), '%', scale);
  return {PadAxis(c[0], 0, 0, added), c.w.List({rows})};
}

constexpr Translation kProducts[] = {
    {"FC FCTransposed Dense", WriteLayer},
    {"MatMul BatchMatMul", WriteMatMul},
    {"AsMatrix", WriteAsMatrix},
    {"EinsumShape", WriteEinsumShape},
    {"EinsumTranspose", WriteEinsumTranspose},
    {"TTContraction", WriteTTContraction},
    {"TTContractionGradient", WriteTTContractionGradient},
    {"TT", WriteTT},
    {"TTSplit", [](Call& c) { return Cores(c, c[0]); }},
    {"TTJoin", WriteTTJoin},
    {"TTPad", WriteTTPad},
    {"TTPadGradient",
     [](Call& c) {
       c.Ignore("scale");
       return Refs{Slice(c[0], 0, 0, c.w.ElementsOf(c[1]).at(0))};
     }},
    {"MatrixBandPart", WriteBandPart},
    {"MatrixDiagPart", [](Call& c) { return Refs{Diagonal(c[0])}; }},
    {"MatrixSetDiag",
     [](Call& c) {
       return Refs{WithDiagonal(c[1], c[0], c[0]->dim(-2), c[0]->dim(-1))};
     }},
    {"MatrixAdjoint", [](Call& c) { return Refs{Flipped(c[0])}; }},
    {"Gram",
     [](Call& c) {
       return Refs{Binary("Mul", MatMul(Flipped(c[0]), c[0]),
                          Filled(c[0], {}, c.Float("scale")))};
     }},
    {"Det",
     [](Call& c) {
       return Refs{c.w.Op("Det", {c[0]}, c[0]->dtype, c[0]->First(-2))};
     }},
};

}  // namespace

Translations ProductTranslations() { return kProducts; }

}  // namespace doppio::exporter
