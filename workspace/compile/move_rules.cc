// Operators that only move elements. None is described here: each is run on the
// numbers of its elements, and the loops are found in what comes out.

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// Element `to` of the result is element `from` of the source.
struct Pair {
  int64_t to, from;
  auto operator<=>(const Pair&) const = default;
};

struct BoxAxis {
  int64_t extent;
  Pair stride;
  auto operator<=>(const BoxAxis&) const = default;
};

// From the axes of a nest of loops to the first elements of all such nests.
using Boxes = std::map<std::vector<BoxAxis>, std::vector<Pair>>;

// Joins equal boxes that are evenly spaced, until there are none.
Boxes BoxesOf(std::vector<Pair> elements) {
  Boxes boxes;
  boxes[{}] = std::move(elements);
  for (bool has_joined = true; std::exchange(has_joined, false);) {
    Boxes next;
    for (auto& [axes, starts] : boxes) {
      std::ranges::sort(starts);
      const auto step_after = [&](size_t i) {
        return Pair{starts[i + 1].to - starts[i].to,
                    starts[i + 1].from - starts[i].from};
      };
      for (size_t first = 0, last = 0; first < starts.size(); first = ++last) {
        while (last + 1 < starts.size() &&
               step_after(last) == step_after(first))
          ++last;
        // A pair would take the first element of a longer run.
        if (last == first + 1 && last + 2 < starts.size() &&
            step_after(last) == step_after(last + 1))
          --last;
        std::vector<BoxAxis> joined = axes;
        if (last > first) {
          joined.push_back(
              {static_cast<int64_t>(last - first + 1), step_after(first)});
          has_joined = true;
        }
        next[joined].push_back(starts[first]);
      }
    }
    boxes = std::move(next);
  }
  return boxes;
}

// Calls write(loops, to, from) for nests that cover the pairs. Each place is
// given as a load from its operand.
void ForEachBox(const Site& s, const Operand& to, const Operand& from,
                const std::vector<Pair>& pairs,
                const std::function<void(const Index&, Expr, Expr)>& write) {
  const Boxes boxes = BoxesOf(pairs);
  size_t count = 0;
  for (const auto& [axes, starts] : boxes) count += starts.size();
  constexpr size_t kMostNests = 12;
  if (count > kMostNests) {
    const Affine i = s.Over(std::ssize(pairs));
    const auto listed = [&](const Operand& x, int64_t Pair::* side) {
      Tensor table(DType::kInt32, {std::ssize(pairs)});
      std::ranges::transform(pairs, table.data<int32_t>(), side);
      return s.p.Load(
          x.buffer, x.offset,
          s.Read(s.Constant(s.name + "/places", std::move(table)), {i}), 1);
    };
    const Expr target = listed(to, &Pair::to);
    return write({i}, target, listed(from, &Pair::from));
  }
  for (const auto& [axes, starts] : boxes) {
    for (const Pair& start : starts) {
      Index loops;
      Affine in_to = to.offset + start.to, in_from = from.offset + start.from;
      for (const BoxAxis& axis : axes) {
        loops.insert(loops.begin(), s.Over(axis.extent));
        in_to = in_to + loops[0] * axis.stride.to;
        in_from = in_from + loops[0] * axis.stride.from;
      }
      write(loops, s.p.Load(to.buffer, in_to), s.p.Load(from.buffer, in_from));
    }
  }
}

// Runs an operator on elements that are their own numbers.
class MoveProbe {
 public:
  // An input is data, a shape or a constant. Absent ones are none.
  struct Input {
    std::optional<Shape> shape = {};
    std::optional<Tensor> constant = {};
  };

  // Where each element of a result comes from.
  struct Sources {
    std::map<int, std::vector<Pair>> inputs;
    std::map<int64_t, std::vector<Pair>> numbers;  // By the bits of a double.
  };

  MoveProbe(const Registry& registry, Node node,
            const std::vector<Input>& inputs)
      : first_(Run(registry, node, inputs, 0)),
        // What stays the same with other numbers is a constant of its own.
        second_(Run(registry, std::move(node), inputs, kShift)) {}

  Sources SourcesOf(int output) const {
    Sources sources;
    const double *a = first_[output].data<double>(),
                 *b = second_[output].data<double>();
    for (int64_t to = 0; to < first_[output].size(); ++to) {
      const auto bits = std::bit_cast<int64_t>(a[to]);
      if (bits == std::bit_cast<int64_t>(b[to])) {
        sources.numbers[bits].push_back({to, 0});
      } else {
        const auto number = static_cast<int64_t>(a[to]);
        sources.inputs[static_cast<int>(number / kShift)].push_back(
            {to, number % kShift});
      }
    }
    return sources;
  }

 private:
  static constexpr int64_t kShift = int64_t{1} << 32;

  static std::vector<Tensor> Run(const Registry& registry, Node node,
                                 const std::vector<Input>& inputs,
                                 int64_t shift) {
    Graph graph(registry);
    Inference inference(graph, {.device = &CpuDevice(), .threads = 1});
    std::deque<Blob> blobs(inputs.size());
    node.origin = -1;
    node.inputs.assign(inputs.size(), {});
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor& tensor = blobs[i].mutable_tensor();
      if (inputs[i].constant) {
        tensor = *inputs[i].constant;
      } else if (inputs[i].shape) {
        tensor = Tensor(DType::kFloat64, *inputs[i].shape);
        double next = static_cast<double>(shift + kShift * i);
        for (double& element : tensor.values<double>()) element = next++;
      } else {
        continue;
      }
      inference.SetWeight(node.inputs[i] = graph.NewValue(), blobs[i]);
    }
    for (Value& output : node.outputs)
      output = output ? graph.NewValue() : output;
    inference.Infer(node, Purpose::kValues);
    std::vector<Tensor> results;
    for (const Value output : node.outputs)
      results.push_back(output
                            ? inference[output].blob->tensor().To(HostMemory())
                            : Tensor());
    return results;
  }

  std::vector<Tensor> first_, second_;
};

MoveProbe::Input ProbeInput(const Site& s, int i) {
  if (!s.has(i)) return {};
  if (!s.node.Reads(i) || !s.node.InputIs(i, kNoGradient)) return {s.shape(i)};
  std::optional<Tensor> elements = s.elements(i);
  DOPPIO_ENFORCE(elements, "its input {} must be constant",
                 s.node.schema().input(i).name);
  return {.constant = std::move(elements)};
}

// The adjoint adds each element to the place from which the operator took it.
void LowerAdjointOfMove(const Site& s) {
  const bool is_tiling = s.type() == "SumTiles";
  const std::string_view type = s.type();
  Node forward = {
      .kind = &s.registry().Get(
          is_tiling ? "TileLike" : type.substr(0, type.rfind("Gradient"))),
      .outputs = {Value{0}},
      .args = s.node.args};
  const Operand dx = s.out(0);
  std::vector<MoveProbe::Input> inputs = {{dx.shape()}};
  if (is_tiling) inputs.push_back({s.shape(0)});
  for (int i = 2; i < s.num_inputs(); ++i) inputs.push_back(ProbeInput(s, i));
  s.Fill(dx, s.p.Number(dx.dtype(), 0));
  ForEachBox(s, s.in(0), dx,
             MoveProbe(s.registry(), forward, inputs).SourcesOf(0).inputs[0],
             [&](const Index& loops, Expr slope, Expr total) {
               s.Write(loops, {{total, slope, Function::kAdd}});
             });
}

void LowerResize(const Site& s) {
  DOPPIO_ENFORCE(s.node.Text("mode") == "nearest",
                 "compiled code resizes only to the nearest element");
  (s.type() == "Resize" ? LowerMove : LowerAdjointOfMove)(s);
}

}  // namespace

void LowerMove(const Site& s) {
  std::vector<MoveProbe::Input> inputs;
  for (int i = 0; i < s.num_inputs(); ++i) inputs.push_back(ProbeInput(s, i));
  std::vector<Operand> outputs(s.num_outputs());
  // These come first, since they refuse what is too large.
  for (int i = 0; i < s.num_outputs(); ++i) {
    if (s.wants(i)) outputs[i] = s.out(i);
  }
  const MoveProbe probe(s.registry(), s.node, inputs);
  for (int i = 0; i < s.num_outputs(); ++i) {
    const Operand& y = outputs[i];
    if (!y) continue;
    const MoveProbe::Sources sources = probe.SourcesOf(i);
    const auto copy = [&](const Index& loops, Expr to, Expr from) {
      s.Write(loops, {{to, from}});
    };
    for (const auto& [bits, pairs] : sources.numbers) {
      const Tensor number = Tensor::Scalar(std::bit_cast<double>(bits));
      ForEachBox(s, y, s.Constant(s.name, number.Cast(y.dtype())), pairs, copy);
    }
    for (const auto& [input, pairs] : sources.inputs)
      ForEachBox(s, y, s.in(input), pairs, copy);
  }
}

Rules MoveRules() {
  static constexpr Rule kRules[] = {
      {"Transpose EinsumTranspose NCHW2NHWC NHWC2NCHW ChannelShuffle "
       "ChannelShuffleGradient Concat Split SplitRows JoinRows Slice Unslice "
       "Tile NumpyTile TileLike Pad PadImage ResizeNearest ImagePatches "
       "MatrixAdjoint MatrixBandPart MatrixDiagPart MatrixSetDiag",
       LowerMove},
      {"Resize ResizeGradient", LowerResize},
      {"SumTiles PadGradient PadImageGradient ResizeNearestGradient",
       LowerAdjointOfMove}};
  return kRules;
}

}  // namespace doppio::codegen
