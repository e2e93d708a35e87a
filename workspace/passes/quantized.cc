// A quantised model says what it computes in floats, between DequantizeLinear
// and QuantizeLinear. This pass does that work on the bytes.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

// The inputs of a DequantizeLinear or a QuantizeLinear.
struct LinearOperands {
  explicit LinearOperands(const Node& node)
      : x(node.inputs[0]),
        scale(node.inputs[1]),
        zero(node.inputs.size() > 2 ? node.inputs[2] : Value()) {}

  Value x, scale, zero;
};

class QuantizedFusion {
 public:
  explicit QuantizedFusion(Rewriter& graph) : graph_(graph) {}

  void Visit(int n) {
    if (!graph_.Computes(n) || !graph_.IsOnCpu(n)) return;
    const std::string& type = graph_.node(n).type();
    if (type == "Conv" || type == "MatMul" || type == "BatchMatMul") {
      MultiplyBytes(n);
    } else if (type == "MaxPool") {
      PoolBytes(n);
    } else if (type == "QuantizeLinear") {
      Requantize(n);
    } else if (type == "Cast") {
      SkipRoundTrip(n);
    } else if (graph_.FunctionOf(n) == kernels::Function::kMul) {
      ScaleSums(n);
    }
  }

  // A weight of uint8 would grow too much to be folded, whereas narrow types
  // count as widened already.
  void FoldWeights(int n) {
    const Node node = graph_.node(n);
    if (node.type() != "DequantizeLinear" || !graph_.Computes(n)) return;
    const LinearOperands w(node);
    if (!IsFixed(w) || !IsFloat32(w)) return;
    if (graph_.uses().num_reads(node.outputs[0]) == 0) return;
    Value q = AsInt32(w.x);
    if (w.zero) q = graph_.Formula("q, zero -> q - zero", {q, AsInt32(w.zero)});
    Replace(n, "Formula", {CastTo(q, DType::kFloat32), w.scale},
            {{"formula", "q, scale -> q * scale"}});
  }

 private:
  int PrivateProducer(Value value, std::string_view type) const {
    return graph_.IsPrivate(value) ? ProducerOfType(graph_, value, type) : -1;
  }

  // What a value is dequantised from, if its scale varies along no other axes
  // than those of this ShapePattern::long_axes.
  std::optional<LinearOperands> Dequantized(Value value, unsigned axes) const {
    const int n = ProducerOfType(graph_, value, "DequantizeLinear");
    if (n < 0) return std::nullopt;
    const LinearOperands q(graph_.node(n));
    if (!IsFloat32(q) || graph_.pattern(q.scale).long_axes & ~axes)
      return std::nullopt;
    return q;
  }

  // The operators on bytes take no other scales.
  bool IsFloat32(const LinearOperands& q) const {
    return graph_.pattern(q.scale).dtype == DType::kFloat32;
  }

  bool IsFixed(const LinearOperands& q) const {
    return std::ranges::none_of(Values{q.x, q.scale, q.zero}, [&](Value v) {
      return v && (!graph_.pattern(v).is_constant || graph_.IsComputed(v));
    });
  }

  Value CastTo(Value x, DType to) {
    return graph_.Op("Cast", {x}, {{"to", to}});
  }

  Value AsInt32(Value bytes) {
    const Value q = CastTo(CastTo(bytes, DType::kInt8), DType::kInt32);
    if (graph_.pattern(bytes).dtype == DType::kInt8) return q;
    return graph_.Formula("q -> bitand(q, 255)", {q});
  }

  // Puts another operator in the place of node n.
  void Replace(int n, std::string_view type, Values inputs, Arguments args) {
    Node node = {graph_.graph().registry->Find(type), std::move(inputs),
                 graph_.node(n).outputs, std::move(args),
                 graph_.node(n).origin};
    graph_.Erase(n);
    graph_.Add(std::move(node));
  }

  static bool IsSet(const Node& node, std::string_view name) {
    return node.FindArg(name) && node.Int(name) != 0;
  }

  // A product of two dequantised values is that of their integers, scaled.
  void MultiplyBytes(int n) {
    const Node node = graph_.node(n);
    const Value a = node.inputs[0], b = node.inputs[1];
    const bool convolves = node.type() == "Conv",
               trans_b = IsSet(node, "trans_b");
    const int rank = graph_.pattern(b).rank;
    const std::optional<LinearOperands> x = Dequantized(a, 0),
                                        w = Dequantized(
                                            b, convolves ? 1U << (rank - 1)
                                               : trans_b ? 2
                                                         : 1);
    const int least = std::min<int>(graph_.pattern(a).rank, rank),
              most = std::max<int>(graph_.pattern(a).rank, rank);
    const bool is_plain =
        convolves
            ? node.Text("order") == "NCHW" && node.Text("activation") == "none"
            : least >= 2 && (most == 2 || node.type() != "MatMul") &&
                  !IsSet(node, "trans_a") && !IsSet(node, "adj_a") &&
                  !IsSet(node, "adj_b") && !node.FindArg("axis_a") &&
                  !node.FindArg("axis_b");
    if (!w || !is_plain) return;
    if (!x) {
      if (!convolves && rank == 2 && IsFixed(*w)) KeepWeightsNarrow(n, *w);
      return;
    }
    // The floats would not wrap around.
    constexpr int64_t kMostTerms = INT32_MAX / (255 * 255);
    const bool fits = graph_.Holds([=, q = w->x](const Extents& extents) {
      const Shape& shape = extents[q];
      return (convolves ? shape.From(1).size() : shape[trans_b ? -1 : -2]) <=
             kMostTerms;
    });
    if (!fits) return;
    graph_.LogFusion(n, graph_.uses().producer(b));
    const Value unit = graph_.Formula("a, b -> a * b", {x->scale, w->scale}),
                bias = node.inputs.size() > 2 ? node.inputs[2] : Value();
    Replace(n, convolves ? "ScaledIntegerConv" : "ScaledIntegerMatMul",
            {x->x, w->x, x->zero, w->zero, {}, unit, bias},
            convolves
                ? node.args.Without("activation").Without("float16_compute")
                : Arguments{{"trans_b", trans_b}});
  }

  // Floats times a matrix of bytes, each of whose columns is one block.
  void KeepWeightsNarrow(int n, const LinearOperands& w) {
    const bool is_empty = graph_.Holds(
        [q = w.x](const Extents& extents) { return extents[q].size() == 0; });
    if (is_empty) return;
    const auto as_unsigned = [&](Value q) {
      if (graph_.pattern(w.x).dtype == DType::kUInt8) return q;
      return CastTo(graph_.Formula("q -> q + 128", {AsInt32(q)}),
                    DType::kUInt8);
    };
    Value rows = as_unsigned(w.x);
    if (!IsSet(graph_.node(n), "trans_b"))
      rows = graph_.Op("Transpose", {rows});
    const Value column =
        graph_.Op("Slice", {rows}, {{"starts", {0, 0}}, {"ends", {-1, 1}}});
    const auto for_each_row = [&](Value v) {
      return graph_.Op(
          "ExpandLike",
          {graph_.Op("Reshape", {v}, {{"shape", {-1, 1}}}), column});
    };
    const Value zero = w.zero ? w.zero
                              : CastTo(graph_.Op("FillLike", {w.scale}),
                                       graph_.pattern(w.x).dtype);
    graph_.LogFusion(n, graph_.uses().producer(graph_.node(n).inputs[1]));
    const Value scales = for_each_row(w.scale),
                zeros = for_each_row(as_unsigned(zero));
    Replace(n, "QuantizedFC", {graph_.node(n).inputs[0], rows, scales, zeros},
            {{"bits", 8}, {"block_size", 1 << 30}});
  }

  // Cast(sums) * scale, with one scale or one for each filter.
  void ScaleSums(int n) {
    for (const int i : {0, 1}) {
      const Value reals = graph_.node(n).inputs[i],
                  scale = graph_.node(n).inputs[1 - i];
      const ShapePattern y = graph_.pattern(reals), by = graph_.pattern(scale);
      const int cast = PrivateProducer(reals, "Cast");
      if (cast < 0 || y.dtype != DType::kFloat32) continue;
      const Value sums = graph_.node(cast).inputs[0];
      const int convolution = PrivateProducer(sums, "IntegerConv"),
                product = std::max(convolution,
                                   PrivateProducer(sums, "IntegerMatMul"));
      if (product < 0) continue;
      Node node = graph_.node(product);
      const unsigned filters =
          node.Text("order") == "NCHW" ? 1U << (y.rank - 2) : 1;
      if (by.rank > y.rank || by.long_axes & ~(filters & y.long_axes)) continue;
      graph_.LogFusion(n, product);
      node.inputs.resize(5);
      node.inputs.push_back(scale);
      return Replace(n, "Scaled" + node.type(), node.inputs, node.args);
    }
  }

  // Bytes keep their order as they become floats, or else reverse it.
  void PoolBytes(int n) {
    const int source = graph_.uses().producer(graph_.node(n).inputs[0]);
    if (source < 0) return;
    Node widening = graph_.node(source);
    const auto q = Dequantized(graph_.node(n).inputs[0], 0);
    if (!q && (widening.type() != "Cast" || !IsByte(widening.inputs[0])))
      return;
    graph_.LogFusion(n, source);
    const Node pool = graph_.node(n);
    const Value pooled = graph_.NewValue();
    graph_.Add({graph_.graph().registry->Find("ByteMaxPool"),
                {widening.inputs[0], q ? q->scale : Value()},
                {pooled},
                pool.args,
                pool.origin});
    widening.inputs[0] = pooled;
    Replace(n, widening.type(), widening.inputs, widening.args);
  }

  bool IsByte(Value value) const {
    const DType dtype = graph_.pattern(value).dtype;
    return dtype == DType::kInt8 || dtype == DType::kUInt8;
  }

  // Has the readers of node n read the bytes that it would give again.
  bool Skip(int n, Value bytes) {
    const Value y = graph_.node(n).outputs[0];
    if (graph_.is_result(y) ||
        graph_.pattern(y).dtype != graph_.pattern(bytes).dtype)
      return false;
    graph_.ReplaceUses(y, bytes);
    return true;
  }

  void SkipRoundTrip(int n) {
    const Value x = graph_.node(n).inputs[0];
    const int cast = ProducerOfType(graph_, x, "Cast");
    if (cast >= 0 && IsFloat(graph_.pattern(x).dtype) &&
        IsByte(graph_.node(cast).inputs[0]))
      Skip(n, graph_.node(cast).inputs[0]);
  }

  // Moves a QuantizeLinear into the operator before it, and a relu between.
  void Requantize(int n) {
    const LinearOperands y(graph_.node(n));
    if (const auto q = Dequantized(y.x, 0)) {
      if (q->scale == y.scale && q->zero == y.zero &&
          std::isnormal(graph_.NumberOf(y.scale).value_or(0)))
        Skip(n, q->x);
      return;
    }
    int writer = graph_.IsPrivate(y.x) ? graph_.uses().producer(y.x) : -1;
    const bool relu =
        writer >= 0 && graph_.FunctionOf(writer) == kernels::Function::kRelu;
    if (relu) {
      const Value x = graph_.node(writer).inputs[0];
      writer = graph_.IsPrivate(x) ? graph_.uses().producer(x) : -1;
    }
    if (writer < 0) return;
    Node node = graph_.node(writer);
    const Argument to = {"to", graph_.pattern(graph_.node(n).outputs[0]).dtype};
    if (node.type().starts_with("ScaledInteger") && node.schema().is_internal) {
      graph_.LogFusion(n, writer);
      node.inputs.resize(7);
      node.inputs.insert(node.inputs.end(), {y.scale, y.zero});
      Replace(n, "Requantized" + node.type().substr(sizeof("Scaled") - 1),
              node.inputs, node.args.With(to).With({"relu", relu}));
    } else if (graph_.FunctionOf(writer) == kernels::Function::kAdd) {
      const auto a = Dequantized(node.inputs[0], 0),
                 b = Dequantized(node.inputs[1], 0);
      if (!a || !b || !graph_.pattern(a->x).SameShape(graph_.pattern(b->x)))
        return;
      graph_.LogFusion(n, writer);
      Replace(
          n, "RequantizedAdd",
          {a->x, b->x, a->scale, b->scale, y.scale, a->zero, b->zero, y.zero},
          {to, {"relu", relu}});
    }
  }

  Rewriter& graph_;
};

}  // namespace

void FuseQuantized(Rewriter& graph) {
  // A program may register only some families of operators.
  const Registry& registry = *graph.graph().registry;
  if (!registry.Find("ByteMaxPool") || !registry.Find("Formula") ||
      !registry.Find("Transpose") || !registry.Find("FillLike"))
    return;
  QuantizedFusion pass(graph);
  graph.ForEachNode([&](int n) { pass.Visit(n); });
  graph.ForEachNode([&](int n) { pass.FoldWeights(n); });
}

}  // namespace doppio::passes
