// The statistics of the blocks.

#include <map>

#include "doppio/workspace/kfac/kfac.h"

namespace doppio::kfac {
namespace {

using train::StepWriter;
using Kind = CurvatureBlock::Kind;

constexpr char kCountBlob[] = "count";

// Terms to be summed and divided by a float64 count, which is a sum too.
struct Average {
  Values terms, counts;
  bool covers_batch = false;  // Rather than a shard of it.
};

Value Matrix(StepWriter& w, Value x, int64_t columns) {
  return w.Op("Reshape", {x}, {{"shape", {-1, columns}}});
}

// The sum of x x' over the rows, or its diagonal.
Value Moments(StepWriter& w, Value rows, bool is_diagonal) {
  if (!is_diagonal) return w.Op("Gram", {rows});
  return w.Op("ReduceSum", {w.Op("Sqr", {rows})},
              {{"axes", {0}}, {"keepdims", 0}});
}

Average InputMoments(StepWriter& w, const Block& block) {
  Average average;
  for (const Node& use : block.uses) {
    if (HasFlag(use, "one_hot")) {
      const Value indices = use.inputs[1];
      const Value ones =
          w.Op("FillLike", {w.As(indices, block.dtype())}, {{"value", 1.0}});
      average.terms.push_back(w.Op("SparseToDense", {indices, ones},
                                   {{"output_first_dim", block.factors[0]}}));
      average.counts.push_back(
          w.As(w.Op("FlattenToVec", {w.Op("Size", {ones})}), DType::kFloat64));
      continue;
    }
    Value x =
        block.kind == Kind::kConv
            ? w.Op("ImagePatches", {use.inputs[1], use.inputs[2]}, use.args)
            : Matrix(w, use.inputs[1], block.factors[0] - block.has_bias());
    const Value rows = w.Op("Shape", {x}, {{"axes", {0}}});
    if (block.has_bias()) {
      const Value ones =
          w.Op("ConstantFill", {rows},
               {{"input_as_shape", 1}, {"extra_shape", {1}}, {"value", 1.0}});
      x = w.Op("Concat", {x, w.Op("CastLike", {ones, x})}, {{"axis", 1}});
    }
    average.terms.push_back(Moments(w, x, block.is_diagonal[0]));
    average.counts.push_back(w.As(rows, DType::kFloat64));
  }
  return average;
}

Value OutputMoments(StepWriter& w, const Block& block, const Node& use,
                    Value dy) {
  if (block.kind == Kind::kConv && use.Text("order") != "NHWC") {
    const Value planes = w.Op("Reshape", {dy}, {{"shape", {0, 0, -1}}});
    dy = w.Op("Transpose", {planes}, {{"axes", {0, 2, 1}}});
  }
  return Moments(w, Matrix(w, dy, block.factors[1]), block.is_diagonal[1]);
}

// A row for each example: its gradient of the scale (port 2) or the shift (3).
Value ExampleGradients(StepWriter& w, const Node& use, const Shape& y,
                       size_t port, Value dy) {
  const Value terms = port == 2 ? w.Op("Mul", {dy, use.inputs[1]}) : dy;
  const int64_t first = y.Axis(use.Int("axis")),
                end = first + use.Int("num_axes");
  std::vector<int64_t> axes;
  for (int64_t axis = 1; axis < y.rank(); ++axis) {
    if (axis < first || axis >= end) axes.push_back(axis);
  }
  return w.Op(
      "Flatten",
      {axes.empty() ? terms : w.Op("ReduceSum", {terms}, {{"axes", axes}})});
}

}  // namespace

std::string Kfac::FactorName(const Block& block, int side, bool inverse) const {
  return fmt::format("{}{}{}/{}", prefix_, side == 0 ? "input" : "output",
                     inverse ? "_inverse" : "", block.pieces[0].name);
}

std::string Kfac::DiagonalName(const Piece& piece) const {
  return prefix_ + "diagonal/" + piece.name;
}

Value Kfac::Factor(StepWriter& w, const Block& block, int side,
                   bool inverse) const {
  const int64_t order = block.factors[side];
  return w.State(
      FactorName(block, side, inverse),
      TensorType{block.dtype(),
                 block.is_diagonal[side] ? Shape{order} : Shape{order, order}});
}

NetDef Kfac::StatisticsNet(const train::Sharding& sharding) const {
  StepWriter w = SideWriter(sharding, layers_.opened);
  w.Op("EnforceFinite", {layers_.net.loss}, {{"size", 1}}, 0);
  LossModel model(w, layers_.net);
  std::map<std::string, Average> averages;
  Values watched;
  for (const Block& block : layers_.blocks) {
    for (const Node& use : block.uses) watched.push_back(use.outputs[0]);
    if (block.kind == Kind::kGeneric)
      watched.push_back(w.graph.Fed(block.pieces[0].parameter));
    if (!block.is_kronecker()) continue;
    averages[FactorName(block, 0)] = InputMoments(w, block);
    for (const int side : {0, 1}) Factor(w, block, side);
  }

  model.ForEachPass(options_.kfac.estimate, [&](const Values& of,
                                                const Values& seeds) {
    const Values arrived = Differentiate(w.graph, of, seeds, watched);
    size_t next = 0;
    const auto take = [&] {
      const size_t i = next++;
      return arrived[i] ? arrived[i] : w.Op("FillLike", {watched[i]});
    };
    const auto add_squares = [&](const Piece& piece, Value rows) {
      const Value diagonal = w.State(DiagonalName(piece), piece.type);
      averages[DiagonalName(piece)].terms.push_back(
          w.Op("ResizeLike", {Moments(w, rows, true), diagonal}));
    };
    std::vector<Piece> generic;
    Values gradients;
    for (const Block& block : layers_.blocks) {
      if (block.kind == Kind::kGeneric) {
        generic.push_back(block.pieces[0]);
        gradients.push_back(w.Op(
            "Flatten", {ElementsOf(w, generic.back(), take())}, {{"axis", 0}}));
      }
      for (const Node& use : block.uses) {
        const Value dy = take();
        if (block.is_kronecker()) {
          averages[FactorName(block, 1)].terms.push_back(
              OutputMoments(w, block, use, dy));
          continue;
        }
        for (size_t port = 2, i = 0; port < use.inputs.size(); ++port) {
          if (use.inputs[port])
            add_squares(
                block.pieces[i++],
                ExampleGradients(w, use, layers_.opened.shape(use.inputs[0]),
                                 port, dy));
        }
      }
    }
    for (size_t i = 0; const Value gradient : w.SumsOfBatch(gradients)) {
      averages[DiagonalName(generic[i])].covers_batch = true;
      add_squares(generic[i++], gradient);
    }
  });

  Values shared, sums;
  for (const auto& [name, average] : averages) {
    if (!average.covers_batch) shared.push_back(w.Op("Sum", average.terms));
  }
  shared = w.SumsOfBatch(shared);
  for (size_t next = 0; const auto& [name, average] : averages) {
    sums.push_back(average.covers_batch ? w.Op("Sum", average.terms)
                                        : shared[next++]);
    w.Op("EnforceFinite", {sums.back()}, {}, 0);
  }
  // The weights of all batches so far, so that the first counts in full.
  const Value count = w.Formula(
      fmt::format("c -> {} * c + 1", options_.kfac.decay),
      {w.State(prefix_ + kCountBlob, TensorType{DType::kFloat64, {}})});
  constexpr char kMovingAverage[] =
      "old, sum, n, c -> flush(old * (1 - 1 / c) + sum * (1 / (n * c)))";
  for (size_t i = 0; const auto& [name, average] : averages) {
    const Value sum = sums[i++];
    const Value rows =
        average.counts.empty()
            ? model.examples()
            : w.CountOfBatch(w.Op("AlignAt", {w.Op("Sum", average.counts)}));
    w.Store(name, w.Formula(kMovingAverage, {w.graph.Read(name), sum,
                                             w.Op("CastLike", {rows, sum}),
                                             w.Op("CastLike", {count, sum})}));
  }
  w.Store(prefix_ + kCountBlob, count);
  return w.Finish("statistics", {});
}

}  // namespace doppio::kfac
