#include "doppio/workspace/math/traced_function.h"

#include <atomic>

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/net_def.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/math/call_site.h"
#include "doppio/workspace/workspace.h"

namespace doppio::math {
namespace {

class FunctionTrace final : public Trace {
 public:
  explicit FunctionTrace(const Symbols& near) {
    if (Trace* const outer = For(near)) Meet(*outer);
    for (const Symbol& x : near) {
      if (!x.empty() && x.data().trace) Meet(*x.data().trace);
    }
  }

  Trace* model() override { return model_.get(); }

  void EnforceLive(const Symbol& symbol) const override {
    if (has_returned_) {
      Refuse(
          "the symbol was made in a function that has returned; only its "
          "results may be used outside it");
    }
    Trace::EnforceLive(symbol);
  }

  TracedFunction Record(const std::function<Symbols(const Symbols&)>& f,
                        const ArrayTypes& types) {
    struct Closer {
      ~Closer() { flag = true; }
      bool& flag;
    };
    const Closer closer = {has_returned_};
    Values inputs, outputs;
    Symbols arguments;
    for (const ArrayType& type : types) {
      SetType(inputs.emplace_back(graph.NewValue()), type);
      arguments.push_back(SymbolOf(inputs.back()));
    }
    const Activation activation(*this);
    ArrayTypes results;
    for (const Symbol& result : f(arguments)) {
      if (result.empty()) Refuse("a result of the function is empty");
      outputs.push_back(ValueOf(result));
      results.push_back(TypeOf(result));
    }
    TracedFunction traced = {{std::move(graph), inputs, outputs}, {}, results};
    RemoveDeadNodes(traced.region.graph, outputs);
    const std::vector<bool> is_used =
        LiveValues(traced.region.graph, outputs, Edges::kAll);
    for (const Value value : captured_) {
      if (!is_used[value.id]) continue;
      traced.region.inputs.push_back(value);
      traced.captured.push_back(known(value).outer);
    }
    return traced;
  }

 private:
  void Meet(Trace& other) {
    if (model_ || !other.model()) return;
    model_ = other.model()->shared_from_this();
    has_example_shapes = model_->has_example_shapes;
  }

  Value Adopt(const Symbol& symbol) override {
    const SymbolData& data = symbol.data();
    // An array that Python uses twice is two constants.
    for (size_t i = 0; data.constant && i < captured_.size(); ++i) {
      const Symbol& earlier = known(captured_[i]).outer;
      if (earlier.is_constant() && (&earlier.value() == data.constant.get() ||
                                    earlier.value() == *data.constant))
        return captured_[i];
    }
    Value& value = ports_[{data.trace.get(), data.value.id}];
    if (value && data.trace) return value;
    if (data.trace) Meet(*data.trace);
    SetType(captured_.emplace_back(value = graph.NewValue()), data.type);
    known(value).outer = symbol;
    return value;
  }

  void Admit(Node& node, const Values& updated) override {
    if (updated.empty()) return;
    Refuse(
        "{} updates weights, which it cannot do in a loop, a branch or a "
        "function that is differentiated",
        node.type());
  }

  std::shared_ptr<Trace> model_;
  Values captured_;
  std::map<std::pair<const Trace*, int>, Value> ports_;
  bool has_returned_ = false;
};

// All its inputs are constants.
Symbols Run(Region region, const Symbols& inputs, const ArrayTypes& types) {
  if (types.empty() && region.graph.nodes.empty()) return {};
  // Each result gets a blob of its own.
  for (Value& output : region.outputs)
    output = region.graph.Op("Copy", {output});
  const NetDef net = InferenceForm(ToNetDef(region, 0));
  Workspace workspace;
  // So that no two calls draw the same random numbers.
  static std::atomic<int64_t> calls = 0;
  workspace.Seed(calls++);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i].value();
    workspace.Feed(
        net.external_input(i),
        Tensor::Borrow(x.dtype(), x.shape(), const_cast<void*>(x.raw())));
  }
  workspace.Run(net);
  Symbols results;
  for (size_t i = 0; i < types.size(); ++i) {
    SymbolData data = Symbol(workspace.Fetch(net.external_output(i))).data();
    data.type.is_weak = types[i].is_weak;
    results.emplace_back(std::make_shared<const SymbolData>(std::move(data)));
  }
  return results;
}

}  // namespace

bool IsTracing() { return Trace::For({}) != nullptr; }

ArrayTypes TypesOf(const Symbols& symbols) {
  ArrayTypes types;
  for (const Symbol& x : symbols) types.push_back(TypeOf(x));
  return types;
}

Symbols Chained(std::initializer_list<Symbols> lists) {
  Symbols all;
  for (const Symbols& list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

Symbols CallUsers(const Body& f, const Symbols& arguments) {
  const CallSite hidden;
  return f(arguments);
}

TracedFunction TraceFunction(const std::function<Symbols(const Symbols&)>& f,
                             const ArrayTypes& arguments, const Symbols& near) {
  return std::make_shared<FunctionTrace>(near)->Record(f, arguments);
}

Symbols Call(const TracedFunction& f, Symbols arguments) {
  arguments = Chained({arguments, f.captured});
  Trace* const trace = Trace::For(arguments);
  return trace ? trace->Inline(f.region, arguments, f.results)
               : Run(f.region, arguments, f.results);
}

Symbols WriteOrRun(const Symbols& operands,
                   const std::function<Symbols(Trace&)>& write) {
  if (Trace* const trace = Trace::For(operands)) return write(*trace);
  return Call(
      TraceFunction([&](const Symbols&) { return write(*Trace::For({})); }, {},
                    {}),
      {});
}

}  // namespace doppio::math
