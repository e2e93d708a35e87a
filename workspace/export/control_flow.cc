// Scan, While and If, as ONNX's Scan, Loop and If. A subgraph reads captured
// values by their names outside.

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/export/tensor_ops.h"
#include "doppio/workspace/export/translator.h"
#include "doppio/workspace/graph/region.h"

namespace doppio::exporter {
namespace {

Refs WriteRegion(OnnxWriter& w, const Region& region, const Refs& inputs,
                 Mistakes& mistakes) {
  Graph graph = region.graph;
  ReduceToTranslations(graph, region.outputs);
  Refs values(graph.num_values());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (region.inputs[i]) values[region.inputs[i].id] = inputs[i];
  }
  return Translate(w, graph, std::move(values), region.outputs, mistakes);
}

// While it lives, nodes go into its graph.
class Subgraph {
 public:
  explicit Subgraph(OnnxWriter& w)
      : w_(w), outer_(w.Redirect(&graph_)), first_code_(w.next_code()) {}
  ~Subgraph() { Close(); }
  Subgraph(const Subgraph&) = delete;
  Subgraph& operator=(const Subgraph&) = delete;

  Ref AddInput(DType dtype, const Ints& dims) {
    const Ref x = w_.NewValue(dtype, dims);
    OnnxWriter::Declare(x, *graph_.add_input());
    return x;
  }
  // Each output must be written within, and have a name of its own.
  void AddOutput(Ref y) {
    OnnxWriter::Declare(Unary("Identity", y), *graph_.add_output());
  }
  // The extents of a value within, as far as they mean anything outside.
  Ints Outside(Ref y) const {
    Ints dims = y->dims;
    for (int64_t& extent : dims)
      extent = extent <= first_code_ ? kUnknown : extent;
    return dims;
  }

  void Close() {
    if (outer_) w_.Redirect(std::exchange(outer_, nullptr));
  }
  void MoveInto(file::Node& node, const char* attribute) {
    graph_.set_name(attribute);
    AddAttribute(node, attribute, AttributeType::kGraph)
        .mutable_g()
        ->Swap(&graph_);
  }

 private:
  OnnxWriter& w_;
  file::Graph graph_;
  file::Graph* outer_;
  int64_t first_code_;
};

// The extents that serve a value which may come from either side.
Ints CommonDims(DType dtype, Ints dims, Ref other, const Ints& other_dims) {
  DOPPIO_ENFORCE(
      dtype == other->dtype && dims.size() == other_dims.size(),
      "a value may be {} of rank {} or {} of rank {}, and ONNX needs "
      "one type",
      dtype, dims.size(), other->dtype, other->rank());
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] != other_dims[i]) dims[i] = kUnknown;
  }
  return dims;
}

Ref AsCondition(Ref x) { return Reshape(Cast(x, DType::kBool), {}); }

Refs WriteIf(OnnxWriter& w, const ControlFlow& flow, const Refs& inputs,
             Mistakes& mistakes) {
  const Ref condition = AsCondition(inputs[0]);
  if (condition->constant) {
    const bool holds = condition->constant->values<bool>()[0];
    return WriteRegion(w, flow.regions[holds ? 0 : 1], inputs, mistakes);
  }
  const auto write = [&](Subgraph& branch, int index) {
    Refs results = WriteRegion(w, flow.regions[index], inputs, mistakes);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!flow.regions[1 - index].outputs[i]) results[i] = nullptr;
      if (results[i]) branch.AddOutput(results[i]);
    }
    branch.Close();
    return results;
  };
  Subgraph first(w);
  const Refs a = write(first, 0);
  Subgraph second(w);
  const Refs b = write(second, 1);
  Refs outputs(a.size()), written;
  for (size_t i = 0; i < a.size() && mistakes.empty(); ++i) {
    if (!a[i] || !b[i]) continue;
    outputs[i] =
        w.NewValue(a[i]->dtype, CommonDims(a[i]->dtype, first.Outside(a[i]),
                                           b[i], second.Outside(b[i])));
    written.push_back(outputs[i]);
  }
  file::Node& node = w.Append("If", {condition}, written);
  first.MoveInto(node, "then_branch");
  second.MoveInto(node, "else_branch");
  return outputs;
}

// Appends a value for each of the rows that a body gives.
void AddStacks(OnnxWriter& w, const ControlFlow& flow, const Refs& results,
               int64_t steps, Subgraph& body, Refs& outputs) {
  const Refs rows(results.begin() + flow.num_carried, results.end());
  for (const Ref row : rows) {
    if (row) body.AddOutput(row);
  }
  body.Close();
  for (const Ref row : rows) {
    outputs.push_back(
        row ? w.NewValue(row->dtype, Joined({steps}, body.Outside(row)))
            : nullptr);
  }
}

Refs Present(Refs values) {
  std::erase(values, nullptr);
  return values;
}

Refs WriteScan(OnnxWriter& w, const ControlFlow& flow, const Refs& inputs,
               Mistakes& mistakes) {
  DOPPIO_ENFORCE(flow.num_scanned > 0, "it has no sequence");
  Subgraph body(w);
  Refs inside = inputs, outputs;
  for (int i = 0; i < flow.first_captured(); ++i) {
    inside[i] =
        body.AddInput(inputs[i]->dtype, inputs[i]->From(i >= flow.num_carried));
  }
  const Refs results = WriteRegion(w, flow.body(), inside, mistakes);
  if (!mistakes.empty()) return {};
  for (int i = 0; i < flow.num_carried; ++i) {
    CommonDims(inputs[i]->dtype, inputs[i]->dims, results[i], results[i]->dims);
    body.AddOutput(Reshape(results[i], inputs[i]->dims));
    outputs.push_back(w.NewValue(inputs[i]->dtype, inputs[i]->dims));
  }
  AddStacks(w, flow, results, inputs[flow.num_carried]->dim(0), body, outputs);
  const Refs written = Present(outputs);
  body.MoveInto(
      w.Append("Scan", {inputs.begin(), inputs.begin() + flow.first_captured()},
               written,
               {{"num_scan_inputs", flow.num_scanned},
                {"scan_input_directions", Ints(flow.num_scanned, flow.reverse)},
                {"scan_output_directions",
                 Ints(written.size() - flow.num_carried, flow.reverse)}}),
      "body");
  return outputs;
}

// Loop has a condition of its own, so the first carried value goes in twice.
// `dims` are those of the carried values. If a step changes one of them, it is
// opened, and the body is written again.
Refs WriteWhile(OnnxWriter& w, const ControlFlow& flow, Refs inputs,
                std::vector<Ints> dims, Mistakes& mistakes) {
  Subgraph body(w);
  body.AddInput(DType::kInt64, {});
  body.AddInput(DType::kBool, {});
  Refs inside = inputs, outputs;
  for (int i = 0; i < flow.num_carried; ++i) {
    if (inputs[i]) inside[i] = body.AddInput(inputs[i]->dtype, dims[i]);
  }
  const Refs results = WriteRegion(w, flow.body(), inside, mistakes);
  if (!mistakes.empty()) return {};
  bool is_settled = true;
  for (int i = 0; i < flow.num_carried; ++i) {
    if (!results[i]) {
      DOPPIO_ENFORCE(!inputs[i], "a carried value is not always written");
      continue;
    }
    const Ints next = body.Outside(results[i]);
    if (!inputs[i]) {
      // Nothing reads it before a step has written it.
      Ints empty = next;
      std::ranges::replace_if(empty, IsOpen, 0);
      Tensor first = Tensor::Zeros(results[i]->dtype, Shape(empty));
      if (i == 0) first = Tensor::Of<bool>(first.shape(), {true});
      inputs[i] = w.Constant(std::move(first));
    }
    const Ints common =
        CommonDims(inputs[i]->dtype, inside[i] ? dims[i] : inputs[i]->dims,
                   results[i], next);
    is_settled &= inside[i] && common == dims[i];
    dims[i] = common;
  }
  if (!is_settled) {
    body.Close();
    return WriteWhile(w, flow, inputs, dims, mistakes);
  }
  body.AddOutput(AsCondition(results[0]));
  for (int i = 0; i < flow.num_carried; ++i) {
    if (inputs[i]) body.AddOutput(results[i]);
    outputs.push_back(inputs[i] ? w.NewValue(inputs[i]->dtype, dims[i])
                                : nullptr);
  }
  AddStacks(w, flow, results, kUnknown, body, outputs);
  Refs operands = Present({inputs.begin(), inputs.begin() + flow.num_carried});
  operands.insert(operands.begin(), {nullptr, AsCondition(inputs[0])});
  body.MoveInto(w.Append("Loop", operands, Present(outputs)), "body");
  return outputs;
}

}  // namespace

Refs TranslateControlFlow(OnnxWriter& writer, const ControlFlow& flow,
                          const Refs& inputs, Mistakes& mistakes) {
  DOPPIO_ENFORCE(!flow.is_ragged,
                 "its rows may differ in shape, which ONNX's cannot");
  if (!flow.is_loop()) return WriteIf(writer, flow, inputs, mistakes);
  if (flow.kind == ControlFlow::Kind::kScan)
    return WriteScan(writer, flow, inputs, mistakes);
  std::vector<Ints> dims(flow.num_carried);
  for (int i = 0; i < flow.num_carried; ++i) {
    if (inputs[i]) dims[i] = inputs[i]->dims;
  }
  return WriteWhile(writer, flow, inputs, dims, mistakes);
}

}  // namespace doppio::exporter
