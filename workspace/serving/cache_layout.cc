#include "doppio/workspace/serving/cache_layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "doppio/proto/defs.h"

namespace doppio::serving {
namespace {

// The Transpose that moves the positions to the front, or back.
OperatorDef MovePositions(const std::string& from, const std::string& to,
                          int rank, bool to_front) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin(), to_front ? axes.end() - 2 : axes.begin() + 1,
              axes.end() - 1);
  return MakeOperator("Transpose", {from}, {to}, {{"axes", axes}});
}

// Turns [count, other, feature] into [other, count, feature].
void SwapFirstAxes(const Tensor& from, int64_t count, const Shape& shape,
                   Tensor& to) {
  if (&from.memory() != &HostMemory())
    return SwapFirstAxes(from.To(HostMemory()), count, shape, to);
  to.Reset({from.dtype(), shape});
  if (from.size() == 0) return;
  const int64_t row = shape[-1] * SizeOf(from.dtype()),
                other = from.bytes() / row / count;
  const char* source = static_cast<const char*>(from.raw());
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < other; ++j, source += row)
      std::memcpy(static_cast<char*>(to.raw()) + (j * count + i) * row, source,
                  row);
  }
}

}  // namespace

int RankOfCache(const Graph& graph, const Node& concat,
                const std::string& input, const Device* device) {
  const auto& declarations = graph.source->declaration();
  const auto declared =
      std::ranges::find(declarations, input, &Declaration::name);
  const Argument* const axis = concat.args.Find("axis");
  if (concat.type() != "Concat" || !axis || concat.Int("add_axis") != 0 ||
      concat.outputs.size() != 1 || concat.inputs[0] != graph.Fed(input) ||
      declared == declarations.end() ||
      !WantedDevice(graph, concat, device).is_host())
    return 0;
  const auto& extents = declared->dims();
  const int rank = extents.size();
  const bool is_cache =
      rank > 2 && (axis->ints()[0] == -2 || axis->ints()[0] == rank - 2) &&
      extents[rank - 2] < 0 &&
      std::count(extents.begin(), extents.end() - 2, 1) < rank - 2;
  return is_cache ? rank : 0;
}

OperatorDef AsWritten(const std::string& stored, const std::string& name,
                      int rank) {
  return MovePositions(stored, name, rank, false);
}

void AddAppending(const OperatorDef& concat, const std::string& state,
                  const std::string& next, int rank, NetDef& net) {
  // Only its shape is used. It stays so that it refuses what does not fit, in
  // the terms of the net as written.
  const std::string &output = concat.output(0), like = "doppio/" + output,
                    whole = next + "/whole";
  *net.add_op() = concat;
  net.mutable_op()->rbegin()->set_output(0, like);
  std::vector<std::string> parts = {state};
  for (int i = 1; i < concat.input_size(); ++i) {
    parts.push_back(fmt::format("{}/{}", next, i));
    *net.add_op() = MovePositions(concat.input(i), parts.back(), rank, true);
  }
  *net.add_op() = MakeOperator("Concat", parts, {next}, {{"axis", 0}});
  *net.add_op() = AsWritten(next, whole, rank);
  *net.add_op() = MakeOperator("EnsureLike", {whole, like}, {output});
}

Shape WrittenShape(const Shape& stored) {
  return stored.From(1).First(-1).Append(stored[0]).Append(stored[-1]);
}

void StoreCache(const Tensor& written, Tensor& to) {
  const Shape& shape = written.shape();
  SwapFirstAxes(written, shape.First(-2).size(),
                Shape{shape[-2]}.Concat(shape.Without(-2)), to);
}

void RestoreCache(const Tensor& stored, Tensor& to) {
  SwapFirstAxes(stored, stored.shape()[0], WrittenShape(stored.shape()), to);
}

}  // namespace doppio::serving
