#include "doppio/workspace/graph/loop_types.h"

#include "doppio/core/error.h"

namespace doppio {
namespace {

// As the body calls it.
std::string PortName(const ControlFlow& flow, int input) {
  const Region& body = flow.body();
  const std::string& name = body.graph.names[body.inputs[input].id];
  return name.empty() ? fmt::format("input {}", input)
                      : fmt::format("\"{}\"", name);
}

}  // namespace

int64_t NumberOfSteps(const ControlFlow& flow,
                      std::span<const TensorType* const> sequences) {
  for (int i = 0; i < std::ssize(sequences); ++i) {
    const Shape &shape = sequences[i]->shape, &first = sequences[0]->shape;
    DOPPIO_ENFORCE(shape.rank() > 0,
                   "the sequence for {} is a scalar, which has no rows",
                   PortName(flow, flow.num_carried + i));
    DOPPIO_ENFORCE(shape[0] == first[0],
                   "the sequences must have the same length, but that for {} "
                   "is {} and that for {} is {}",
                   PortName(flow, flow.num_carried), first,
                   PortName(flow, flow.num_carried + i), shape);
  }
  return sequences[0]->shape[0];
}

TensorType TypeInBody(const ControlFlow& flow, int input,
                      const TensorType& type) {
  const bool is_sequence =
      input >= flow.num_carried && input < flow.num_carried + flow.num_scanned;
  return {type.dtype, is_sequence ? type.shape.From(1) : type.shape};
}

void EnforceCarriedType(const ControlFlow& flow, int carried,
                        const TensorType& before, const TensorType& after) {
  DOPPIO_ENFORCE(
      before == after,
      "the body changes the {} of the carried value {} from {} to {}",
      before.dtype == after.dtype ? "shape" : "type", PortName(flow, carried),
      before.ToString(), after.ToString());
}

}  // namespace doppio
