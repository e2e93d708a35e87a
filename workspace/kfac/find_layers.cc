// The patterns of layers. A match says how values are wired; shapes then tell
// whether that is the layer that it looks like.

#include <algorithm>
#include <optional>

#include "doppio/workspace/kfac/find_tags.h"

namespace doppio::kfac {
namespace {

// The axes of a result that a parameter spans.
struct Span {
  int first = 0, count = 0;
  bool operator==(const Span&) const = default;
};

class LayerFinder {
 public:
  explicit LayerFinder(const NetAnalysis& net)
      : net_(net), free_(net.is_parameter), taken_(net.graph.nodes.size()) {
    for (const Node& node : net_.graph.nodes) {
      const size_t first = node.type() == "GenericTag" ? 0
                           : IsLayerTag(node)          ? 2
                                                       : node.inputs.size();
      for (size_t i = first; i < node.inputs.size(); ++i) {
        if (node.inputs[i])
          free_[net_.matcher.Source(node.inputs[i]).id] = false;
      }
    }
  }

  std::vector<NewTag> Find() {
    const auto parameter = [&](const char* name) {
      return Any(name, [&](Value v) { return free_[v.id]; });
    };
    const Pattern x = Any("x"), w = parameter("w"), b = parameter("b");
    const std::vector<std::string> products = {"MatMul", "BatchMatMul", "Dense",
                                               "FC", "FCTransposed"};
    const Pattern plain = Made("product", products, {x, w});
    const Pattern turned =
        Made("product", products, {x, Made("transpose", {"Transpose"}, {w})});
    const Pattern scaled = Made("product", {"Mul"}, {x, w});
    const auto shifted = [&](const Pattern& inner) {
      return Made("sum", {"Add", "Sum"}, {inner, b});
    };

    // Those that claim more come first.
    Scan(shifted(plain), &LayerFinder::Dense);
    Scan(shifted(turned), &LayerFinder::Dense);
    Scan(plain, &LayerFinder::Dense);
    Scan(turned, &LayerFinder::Dense);
    Scan(Made("product", {"Conv", "Conv1D", "Conv2D", "Conv3D"}, {x, w}),
         &LayerFinder::Convolution);
    Scan(Made("product",
              {"AffineChannel", "GroupNorm", "InstanceNorm", "LayerNorm",
               "RMSNorm", "SpatialBN", "ElementwiseLinear"},
              {x, w}),
         &LayerFinder::Normalisation);
    Scan(shifted(scaled), &LayerFinder::ScaleAndShift);
    Scan(scaled, &LayerFinder::ScaleAndShift);
    Scan(shifted(x), &LayerFinder::ScaleAndShift);
    Scan(Made("product", {"Gather"}, {w, x}), &LayerFinder::Lookup);
    return tags_;
  }

 private:
  using Reading = std::optional<NewTag> (LayerFinder::*)(const Match&,
                                                         Value y) const;

  void Scan(const Pattern& pattern, Reading read) {
    for (const Node& node : net_.graph.nodes) {
      const Value y = node.outputs.empty() ? Value() : node.outputs[0];
      if (!y || !net_.reaches_loss[y.id] || net_.shape(y).size() == 0) continue;
      std::optional<NewTag> tag;
      const auto match = net_.matcher.At(y, pattern, [&](const Match& m) {
        for (const char* part : {"sum", "product"}) {
          if (m.contains(part) && taken_[m.at(part).node]) return false;
        }
        // A product that others read too adds to W's gradient by another way.
        if (m.contains("sum") &&
            (NodeOf(m, "sum").inputs.size() != 2 ||
             (m.contains("product") && !m.at("product").is_private))) {
          return false;
        }
        tag = (this->*read)(m, y);
        return tag.has_value();
      });
      if (!match) continue;
      for (const char* part : {"sum", "product"}) {
        if (match->contains(part)) taken_[match->at(part).node] = true;
      }
      while (!tag->inputs.back()) tag->inputs.pop_back();
      tags_.push_back(*tag);
    }
  }

  const Node& NodeOf(const Match& m, const char* name) const {
    return net_.graph.nodes[m.at(name).node];
  }

  // An operator's third input, if that is a parameter.
  Value OwnBias(const Node& node) const {
    const Value b = node.inputs.size() > 2 && node.inputs[2]
                        ? net_.matcher.Source(node.inputs[2])
                        : Value();
    return b && free_[b.id] ? b : Value();
  }

  // Where an operand of Add or Mul lies in the result, if on neighbouring axes.
  std::optional<Span> SpanOf(const Node& node, Value operand) const {
    const Shape &part = net_.shape(operand),
                &whole = net_.shape(node.outputs[0]);
    if (part.size() == 1)
      return Span{whole.rank() - 1, whole.rank() > 0 && whole[-1] == 1};
    const int64_t axis = node.FindArg("axis") ? node.Int("axis") : -1;
    const int start = axis != -1 && operand == node.inputs[1]
                          ? whole.Axis(axis)
                          : whole.rank() - part.rank();
    int first = 0, end = part.rank();
    while (part[first] == 1) ++first;
    while (part[end - 1] == 1) --end;
    const Span span = {start + first, end - first};
    return whole.From(span.first).First(span.count).size() == part.size()
               ? std::optional(span)
               : std::nullopt;
  }

  std::optional<NewTag> Dense(const Match& m, Value y) const {
    const Node& product = NodeOf(m, "product");
    const Shape& w = net_.shape(product.inputs[1]);
    if (HasFlag(product, "trans_a") || HasFlag(product, "adj_a") ||
        (product.type() == "BatchMatMul" && w.rank() != 2)) {
      return std::nullopt;
    }
    bool transposed = product.type() == "FC" || HasFlag(product, "trans_b") ||
                      HasFlag(product, "adj_b");
    if (m.contains("transpose")) {
      const Node& transpose = NodeOf(m, "transpose");
      const Argument* axes = transpose.FindArg("axes");
      if (w.rank() != 2 || net_.shape(transpose.outputs[0]) != w ||
          (axes && !axes->ints().empty() && axes->ints()[0] % 2 == 0)) {
        return std::nullopt;
      }
      transposed = !transposed;
    }
    const Shape &made = net_.shape(product.outputs[0]), &result = net_.shape(y);
    // The tag takes the outputs to be the last axis.
    if (made.rank() == 0 || result.rank() == 0 ||
        made.size() / made[-1] * (w.size() / made[-1]) !=
            net_.shape(product.inputs[0]).size()) {
      return std::nullopt;
    }
    Value b = OwnBias(product);
    if (m.contains("sum")) {
      if (b || result.size() != made.size() || result[-1] != made[-1] ||
          SpanOf(NodeOf(m, "sum"), m.at("b").operand) !=
              Span{result.rank() - 1, 1}) {
        return std::nullopt;
      }
      b = m.at("b").value;
    }
    NewTag tag = {"DenseTag", {y, product.inputs[0], m.at("w").value, b}};
    if (transposed) tag.args.Set({"transposed", 1});
    return tag;
  }

  // A table that is also an output layer's weight keeps that layer's block.
  std::optional<NewTag> Lookup(const Match& m, Value y) const {
    const Node& gather = NodeOf(m, "product");
    const Value table = m.at("w").value;
    const auto multiplies = [&](const NewTag& tag) {
      return tag.inputs[2] == table && !tag.args.Find("one_hot");
    };
    if (net_.shape(gather.inputs[0]).rank() != 2 || gather.Int("axis") != 0 ||
        std::ranges::any_of(tags_, multiplies)) {
      return std::nullopt;
    }
    return NewTag{"DenseTag", {y, gather.inputs[1], table}, {{"one_hot", 1}}};
  }

  std::optional<NewTag> Convolution(const Match& m, Value y) const {
    const Node& conv = NodeOf(m, "product");
    if (conv.Int("group") != 1) return std::nullopt;
    return NewTag{"ConvTag",
                  {y, conv.inputs[0], conv.inputs[1], OwnBias(conv)},
                  conv.args.Without("activation")};
  }

  std::optional<NewTag> Normalisation(const Match& m, Value y) const {
    const Node& node = NodeOf(m, "product");
    const Shape& result = net_.shape(y);
    Span span = {node.Text("order") == "NHWC" ? result.rank() - 1 : 1, 1};
    if (node.FindArg("axis")) {
      span.first = result.Axis(node.Int("axis"));
      span.count = result.rank() - span.first;
    }
    if (span.first < 1 || y != node.outputs[0]) return std::nullopt;
    return NewTag{"ScaleAndShiftTag",
                  {y, y, m.at("w").value, OwnBias(node)},
                  {{"axis", span.first}, {"num_axes", span.count}},
                  true};
  }

  std::optional<NewTag> ScaleAndShift(const Match& m, Value y) const {
    NewTag tag = {"ScaleAndShiftTag", {y, m.at("x").operand, {}, {}}};
    std::vector<std::optional<Span>> spans;
    if (m.contains("product")) {
      if (net_.shape(m.at("product").value) != net_.shape(y))
        return std::nullopt;
      spans.push_back(SpanOf(NodeOf(m, "product"), m.at("w").operand));
      tag.inputs[2] = m.at("w").value;
    }
    if (m.contains("sum")) {
      spans.push_back(SpanOf(NodeOf(m, "sum"), m.at("b").operand));
      tag.inputs[3] = m.at("b").value;
    }
    if (!spans[0] || spans[0] != spans.back() || spans[0]->first < 1 ||
        net_.shape(tag.inputs[1]) != net_.shape(y) ||
        !net_.depends_on_data[tag.inputs[1].id] ||
        tag.inputs[2] == tag.inputs[3]) {
      return std::nullopt;
    }
    tag.args = {{"axis", spans[0]->first}, {"num_axes", spans[0]->count}};
    return tag;
  }

  const NetAnalysis& net_;
  std::vector<bool> free_;   // By value: a parameter that no manual tag names.
  std::vector<bool> taken_;  // By node.
  std::vector<NewTag> tags_;
};

}  // namespace

std::vector<NewTag> FindLayers(const NetAnalysis& net) {
  return LayerFinder(net).Find();
}

}  // namespace doppio::kfac
