#include "doppio/workspace/export/translator.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "doppio/workspace/export/call.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/region.h"

namespace doppio::exporter {
namespace {

// Work on constants is done here if it is on no more elements than this. Larger
// weights stay as they are stored, and the runtime folds them.
constexpr int64_t kLargestFolded = 256;

const Translation* FindTranslation(std::string_view type) {
  for (const Translations table :
       {ElementwiseTranslations(), ShapeTranslations(), ProductTranslations(),
        ReductionTranslations(), FillTranslations(), IndexTranslations(),
        WindowTranslations(), LayerTranslations(), ImageTranslations(),
        PadTranslations(), QuantizedTranslations()}) {
    for (const Translation& row : table) {
      if (HasWord(row.types, type)) return &row;
    }
  }
  return nullptr;
}

Values Wanted(Values values) {
  std::erase(values, Value());
  return values;
}

// What the operator itself makes of a node's inputs, with `stand_in` for their
// open extents. Throws if it refuses them.
class NodeProbe {
 public:
  NodeProbe(const Registry& registry, Node node, const Refs& inputs,
            int64_t stand_in)
      : graph_(registry), inference_(graph_, FindDevice("cpu")) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      node.inputs[i] = graph_.NewValue();
      Ints dims = inputs[i]->dims;
      std::ranges::replace_if(dims, IsOpen, stand_in);
      if (inputs[i]->constant) {
        inference_.SetTensor(node.inputs[i], *inputs[i]->constant);
      } else {
        inference_.SetInput(node.inputs[i], {inputs[i]->dtype, Shape(dims)});
      }
    }
    for (Value& output : node.outputs) {
      if (output) output = graph_.NewValue();
    }
    outputs_ = node.outputs;
    node.origin = -1;
    WithoutPlace([&] { inference_.Extend(node); });
  }

  // Null if it is not wanted, or depends on data.
  const TensorType* type(size_t output) const {
    return outputs_[output] ? inference_[outputs_[output]].type : nullptr;
  }
  std::optional<Tensor> Elements(size_t output) {
    std::optional<Tensor> elements;
    WithoutPlace([&] { elements = inference_.Elements(outputs_[output]); });
    return elements;
  }

 private:
  static void WithoutPlace(const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      throw Error(error.cause(), error.code());
    }
  }

  Graph graph_;
  IncrementalInference inference_;
  Values outputs_;
};

class Translator {
 public:
  Translator(OnnxWriter& writer, Graph& graph, Refs values, Mistakes& mistakes)
      : writer_(writer),
        graph_(graph),
        values_(std::move(values)),
        mistakes_(mistakes) {}

  Ref operator[](Value value) const {
    return value && value.id < std::ssize(values_) ? values_[value.id]
                                                   : nullptr;
  }

  void Add(const Node& node) {
    try {
      Write(node);
    } catch (const Error& error) {
      Report(node, error);
    }
  }

 private:
  void Report(const Node& node, const Error& error) {
    // The parts of one operator's expansion would each say much the same.
    if (node.control || node.origin < 0 || node.origin != last_refused_)
      mistakes_.Add(graph_.Place(node), error);
    last_refused_ = node.origin;
  }

  void Write(const Node& node, bool is_for_shapes = false) {
    const Translation* const row = FindTranslation(node.type());
    Refs inputs;
    bool is_known = true;
    for (const Value input : node.inputs) {
      inputs.push_back((*this)[input]);
      is_known &= !input || inputs.back();
    }
    for (const Value output : node.outputs) {
      if (output && !graph_.names[output.id].empty())
        writer_.set_prefix(graph_.names[output.id]);
    }
    Refs outputs;
    if (node.control) {
      if (is_known) outputs = WriteRegions(node, inputs);
    } else if (is_known) {
      outputs = WriteOperator(node, row, Widened(node, inputs), is_for_shapes);
    } else if (!row) {
      Refuse(node);
    }
    values_.resize(graph_.num_values());
    for (size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i) {
      if (node.outputs[i]) values_[node.outputs[i].id] = outputs[i];
    }
  }

  [[noreturn]] static void Refuse(const Node& node) {
    Fail("{} cannot be exported to ONNX", node.type());
  }

  Refs WriteRegions(const Node& node, Refs inputs) {
    if (!node.works_on_blobs()) inputs = Widened(node, inputs);
    Mistakes inside;
    Refs outputs = TranslateControlFlow(writer_, *node.control, inputs, inside);
    for (const Error& error : inside.errors()) Report(node, error);
    for (size_t i = 0; inside.empty() && i < node.outputs.size(); ++i) {
      DOPPIO_ENFORCE(
          !node.outputs[i] || outputs.at(i),
          "it writes \"{}\" only on some paths, and ONNX needs a value on all",
          graph_.names[node.outputs[i].id]);
    }
    return outputs;
  }

  // As Widening does in a net that runs.
  static Refs Widened(const Node& node, Refs inputs) {
    bool mixes_types = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      mixes_types |= inputs[i] && inputs.back() && node.InputIs(i, kVariadic) &&
                     inputs[i]->dtype != inputs.back()->dtype;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool stays = node.InputIs(i, kNarrow) &&
                         !(mixes_types && node.InputIs(i, kVariadic));
      if (inputs[i] && !stays)
        inputs[i] = Cast(inputs[i], doppio::Widened(inputs[i]->dtype));
    }
    return inputs;
  }

  // With only a batch open, a node that fits no batch is a mistake in the net.
  void EnforceFitsSomeBatch(const Node& node, const Refs& inputs) const {
    // These may ask for one size, which is not among the stand-ins.
    if (node.schema().reshapes || node.type() == "Split") return;
    Ints stand_ins = {1, 0, 2, 3, 4, 1024};
    for (const Ref x : inputs) {
      if (!x || x->rank() == 0) continue;
      if (AnyOpen(x->From(1))) return;
      for (const int64_t extent : x->dims) {
        if (!IsOpen(extent)) stand_ins.push_back(extent);
      }
      if (!AnyOpen(x->dims)) stand_ins.push_back(writer_.Product(x->dims));
    }
    std::optional<Error> first;
    for (const int64_t stand_in : stand_ins) {
      try {
        const NodeProbe probe(*graph_.registry, node, inputs, stand_in);
        return;
      } catch (const Error& error) {
        if (!first) first = error;
      }
    }
    throw Error(first->cause() + " (with 1 for an open extent)", first->code());
  }

  // The outputs as constants, or none.
  Refs Folded(const Node& node, const Refs& inputs, NodeProbe& probe,
              bool only_if_small) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!node.Reads(i)) continue;
      const auto& constant = inputs[i]->constant;
      if (!constant || (only_if_small && constant->size() > kLargestFolded))
        return {};
    }
    Refs outputs(node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!node.outputs[i]) continue;
      const TensorType* const type = probe.type(i);
      if (!type || (only_if_small && type->shape.size() > kLargestFolded))
        return {};
      std::optional<Tensor> elements = probe.Elements(i);
      if (!elements) return {};
      outputs[i] = writer_.Constant(*std::move(elements));
    }
    return outputs;
  }

  Refs WriteOperator(const Node& node, const Translation* row,
                     const Refs& inputs, bool is_for_shapes) {
    if (node.works_on_blobs()) Refuse(node);
    node.kind->Create(node.args);  // It checks them.
    std::optional<NodeProbe> probe;
    if (std::ranges::any_of(inputs,
                            [](Ref x) { return x && AnyOpen(x->dims); })) {
      EnforceFitsSomeBatch(node, inputs);
    } else {
      probe.emplace(*graph_.registry, node, inputs, 1);
      Refs constants = Folded(node, inputs, *probe, row != nullptr);
      if (!constants.empty()) return constants;
    }
    if (!row) Refuse(node);
    EnforceReal(inputs);
    Call call(writer_, *graph_.registry, node, inputs);
    call.is_for_shapes = is_for_shapes;
    Refs outputs = row->write(call);
    if (outputs.empty() && is_for_shapes) Refuse(node);
    if (outputs.empty()) return WriteExpansion(node);
    call.EnforceAllRead();
    EnforceReal(outputs);
    outputs.resize(node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!node.outputs[i]) continue;
      DOPPIO_ENFORCE(outputs[i], "its output {} cannot be exported",
                     node.schema().output(i).name);
      if (probe && probe->type(i))
        outputs[i] = Refined(outputs[i], *probe->type(i));
    }
    return outputs;
  }

  static void EnforceReal(const Refs& values) {
    for (const Ref x : values) {
      DOPPIO_ENFORCE(!x || !IsComplex(x->dtype), "ONNX does not compute in {}",
                     x->dtype);
    }
  }

  // The operator's own shape rule has the last word.
  Ref Refined(Ref y, const TensorType& type) {
    const auto fits = [](int64_t a, int64_t b) { return IsOpen(a) || a == b; };
    DOPPIO_ENFORCE(
        y->dtype == type.dtype && std::ranges::equal(y->dims, type.shape, fits),
        "ONNX would not give a result of {}", type.ToString());
    return writer_.WithDims(y, type.shape);
  }

  Refs WriteExpansion(const Node& node) {
    graph_.nodes = {node};
    bool is_first = true;
    ExpandNodes(graph_, [&](const Node& part) {
      return std::exchange(is_first, false) || !FindTranslation(part.type());
    });
    RemoveDeadNodes(graph_, Wanted(node.outputs));
    for (const Node& part : std::exchange(graph_.nodes, {})) {
      Write(part, part.kind == node.kind);
    }
    return {};
  }

  OnnxWriter& writer_;
  Graph& graph_;
  Refs values_;  // By id.
  Mistakes& mistakes_;
  int last_refused_ = -1;
};

void KeepAncestors(Graph& graph, const Values& outputs) {
  const std::vector<bool> needed = Ancestors(graph, outputs, Edges::kAll);
  std::erase_if(graph.nodes, [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](Value output) {
      return output && needed[output.id];
    });
  });
  for (Node& node : graph.nodes) {
    if (!node.control || !node.control->keeps_outputs) continue;
    // A model has no workspace in which Caffe2's nets could leave their blobs.
    ControlFlow flow = *node.control;
    flow.keeps_outputs = false;
    node.control = std::make_shared<const ControlFlow>(std::move(flow));
  }
  RemoveDeadNodes(graph, outputs);
}

}  // namespace

void ReduceToTranslations(Graph& graph, const Values& outputs) {
  const Values wanted = Wanted(outputs);
  KeepAncestors(graph, wanted);
  ExpandNodes(graph,
              [](const Node& node) { return !FindTranslation(node.type()); });
  KeepAncestors(graph, wanted);
}

Refs Translate(OnnxWriter& writer, Graph& graph, Refs values,
               const Values& outputs, Mistakes& mistakes) {
  Translator translator(writer, graph, std::move(values), mistakes);
  for (const Node& node : std::exchange(graph.nodes, {})) translator.Add(node);
  Refs results;
  for (const Value output : outputs) results.push_back(translator[output]);
  return results;
}

}  // namespace doppio::exporter
