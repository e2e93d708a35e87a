#include "doppio/workspace/check/region_reference.h"

#include <cstring>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio::check {
namespace {

// Each operator alone and by name, in a workspace that starts empty.
Tensors RunBody(const Registry& registry, const NetDef& body,
                std::span<const Tensor> inputs) {
  Workspace workspace(registry);
  for (int i = 0; i < body.external_input_size(); ++i)
    workspace.Feed(body.external_input(i), inputs[i]);
  for (const OperatorDef& def : body.op())
    workspace.Run(def, {.threads = 1, .optimize = false});
  Tensors outputs;
  for (const std::string& name : body.external_output())
    outputs.push_back(workspace.Fetch(name));
  return outputs;
}

// Zeros if there is no such row.
Tensor RowOrZeros(const Tensor& sequence, int64_t i) {
  Tensor row = Tensor::Zeros(sequence.dtype(), sequence.shape().From(1));
  if (i < sequence.shape()[0] && row.bytes() > 0) {
    std::memcpy(row.raw(),
                static_cast<const char*>(sequence.raw()) + i * row.bytes(),
                row.bytes());
  }
  return row;
}

Tensor StackOf(const std::vector<Tensors>& steps, size_t output,
               const TensorType& row) {
  Tensor stack(row.dtype, Shape{std::ssize(steps)}.Concat(row.shape));
  for (size_t i = 0; i < steps.size() && row.bytes() > 0; ++i) {
    std::memcpy(static_cast<char*>(stack.raw()) + i * row.bytes(),
                steps[i][output].raw(), row.bytes());
  }
  return stack;
}

bool IsSet(const Tensor& condition) { return condition.data<bool>()[0]; }

Tensors RunLoop(const Registry& registry, const Node& loop, Tensors inputs) {
  const NetDef& body = *loop.args.Find("body")->net();
  const bool is_scan = loop.type() == "Scan";
  const int64_t num_carried = loop.Int("num_carried");
  const int64_t first_captured =
      is_scan ? std::ssize(inputs) - loop.Int("num_captured") : num_carried;
  const auto step = [&](int64_t row) {
    Tensors operands = inputs;
    for (int64_t i = num_carried; i < first_captured; ++i)
      operands[i] = RowOrZeros(inputs[i], row);
    return RunBody(registry, body, operands);
  };
  const int64_t length = is_scan ? inputs[num_carried].shape()[0] : 0;
  const bool reverse = is_scan && loop.Int("reverse") != 0;
  std::vector<Tensors> steps;
  for (int64_t t = 0; is_scan ? t < length : IsSet(inputs[0]); ++t) {
    const Tensors& outputs =
        *steps.insert(reverse ? steps.begin() : steps.end(),
                      step(reverse ? length - 1 - t : t));
    std::copy_n(outputs.begin(), num_carried, inputs.begin());
  }
  // With no steps, one more tells what the rows would be like.
  Tensors results = steps.empty() ? step(0) : steps[0];
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    results[i] =
        i < num_carried ? inputs[i] : StackOf(steps, i, results[i].type());
  }
  return results;
}

}  // namespace

bool HasBodies(const Arguments& args) {
  return args.Find("body") || args.Find("then_body");
}

Tensors RunRegionsPlainly(const Registry& registry, const OperatorKind& kind,
                          const Arguments& args,
                          const std::vector<const Tensor*>& operands) {
  Tensors inputs;
  for (const Tensor* operand : operands)
    inputs.push_back(operand ? *operand : Tensor::Scalar(true));
  inputs = InDoublePrecision(inputs);
  if (args.Find("body"))
    return RunLoop(registry, {.kind = &kind, .args = args}, std::move(inputs));
  const char* const taken = IsSet(inputs[0]) ? "then_body" : "else_body";
  return RunBody(registry, *args.Find(taken)->net(),
                 std::span(inputs).subspan(1));
}

}  // namespace doppio::check
