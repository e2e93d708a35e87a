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

Average InputMoments(StepWriter& w, const Block& block) {
  Average average;
  for (const Node& use : block.uses) {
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
    average.terms.push_back(w.Op("Gram", {x}));
    average.counts.push_back(w.As(rows, DType::kFloat64));
  }
  return average;
}

Value OutputMoments(StepWriter& w, const Block& block, const Node& use,
                    Value dy) {
  if (block.kind != Kind::kConv || use.Text("order") == "NHWC") {
    return w.Op("Gram", {Matrix(w, dy, block.factors[1])});
  }
  const Value planes = w.Op("Reshape", {dy}, {{"shape", {0, 0, -1}}});
  return w.Op("Gram",
              {Matrix(w, w.Op("Transpose", {planes}, {{"axes", {0, 2, 1}}}),
                      block.factors[1])});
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
                     inverse ? "_inverse" : "", block.parameters[0]);
}

Value Kfac::Factor(StepWriter& w, const Block& block, int side,
                   bool inverse) const {
  const int64_t order = block.factors[side];
  return w.State(
      FactorName(block, side, inverse),
      TensorType{w.TypeOf(block.parameters[0]).dtype, {order, order}});
}

NetDef Kfac::StatisticsNet(const train::Sharding& sharding) const {
  StepWriter w = SideWriter(sharding);
  w.Op("EnforceFinite", {analysis_.loss}, {{"size", 1}}, 0);
  LossModel model(w, analysis_, blocks_);
  std::map<std::string, Average> averages;
  Values watched;
  for (const Block& block : blocks_) {
    for (const Node& use : block.uses) watched.push_back(use.outputs[0]);
    if (block.kind == Kind::kGeneric)
      watched.push_back(w.graph.Fed(block.parameters[0]));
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
    const auto add_squares = [&](const std::string& name, Value rows) {
      const Value squares =
          w.Op("ReduceSum", {w.Op("Sqr", {rows})}, {{"axes", {0}}});
      const Value diagonal =
          w.State(prefix_ + "diagonal/" + name, w.TypeOf(name));
      averages[prefix_ + "diagonal/" + name].terms.push_back(
          w.Op("ResizeLike", {squares, diagonal}));
    };
    std::vector<std::string> generic;
    Values gradients;
    for (const Block& block : blocks_) {
      if (block.kind == Kind::kGeneric) {
        generic.push_back(block.parameters[0]);
        gradients.push_back(w.Op("Flatten", {take()}, {{"axis", 0}}));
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
            add_squares(block.parameters[i++],
                        ExampleGradients(w, use, analysis_.shape(use.inputs[0]),
                                         port, dy));
        }
      }
    }
    for (size_t i = 0; const Value gradient : w.SumsOfBatch(gradients)) {
      averages[prefix_ + "diagonal/" + generic[i]].covers_batch = true;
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
