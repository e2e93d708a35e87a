// The graphs that expressions write.

#ifndef DOPPIO_WORKSPACE_MATH_TRACE_H_
#define DOPPIO_WORKSPACE_MATH_TRACE_H_

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/math/result_types.h"

namespace doppio::math {

class Trace;

// A value of a trace, or else a constant.
struct SymbolData {
  ArrayType type;
  std::shared_ptr<Trace> trace = nullptr;
  Value value = {};
  std::shared_ptr<const Tensor> constant = nullptr;
};

inline const ArrayType& TypeOf(const Symbol& x) { return x.data().type; }

// A graph, with the types of the values that symbols stand for. It is that of a
// Model, or of a function that is being traced. For one thread at a time.
class Trace : public std::enable_shared_from_this<Trace> {
 public:
  // While one exists, all that this thread computes goes to the trace.
  class Activation {
   public:
    explicit Activation(Trace& trace);
    ~Activation();

   private:
    Trace* outer_;
  };

  // Where an operation on these goes: to the active trace, or else to that of
  // the first which has one. Null if there is none.
  static Trace* For(const Symbols& operands);

  Trace();
  virtual ~Trace();

  // The Model's trace that this is, or that a symbol used in it comes from.
  virtual Trace* model() = 0;

  // The value that stands for a symbol here. None for an empty one.
  Value ValueOf(const Symbol& symbol);
  Symbol SymbolOf(Value value);
  // Throws unless the symbol, which is this trace's, is still of use.
  virtual void EnforceLive(const Symbol& symbol) const;

  // Appends an operator. `stated` is the type of each result, for when
  // extents are open. After its `count` results it overwrites `updated`.
  Symbols Apply(std::string_view type, const Symbols& inputs,
                const Arguments& args, int count,
                const ArrayType* stated = nullptr, const Symbols& updated = {});
  // Appends a loop or a branch, or a region's nodes, with results of `types`.
  Symbols Apply(ControlFlow flow, const Symbols& inputs,
                const ArrayTypes& types);
  Symbols Inline(const Region& region, const Symbols& inputs,
                 const ArrayTypes& types);

  // Those of a small array that follows from constants and shapes, or null.
  const Tensor* ElementsOf(Value value, int depth = 0);

  Graph graph;
  // Whether its inputs' extents are only examples, which a run may change.
  bool has_example_shapes = false;
  // The extents that have been computed, by value and axis.
  std::map<std::pair<int, int64_t>, Value> extents;

 protected:
  struct Known {
    std::optional<ArrayType> type;
    int node = -1;
    Symbol outer;  // What it stands for, if it is from outside.
    std::shared_ptr<const Tensor> elements;
    bool has_no_elements = false;  // They have been looked for in vain.
  };

  // For a large constant, or a symbol of another trace.
  virtual Value Adopt(const Symbol& symbol) = 0;
  // Marks an operator as the work of the layer under way, if there is one.
  virtual void Annotate(OperatorDef& /*def*/) const {}
  // Called for each node before it joins the graph. Its last outputs overwrite
  // `updated`.
  virtual void Admit(Node& node, const Values& updated) = 0;

  Known& known(Value value);
  // Null if it is unknown.
  const ArrayType* KnownType(Value value) const;
  void SetType(Value value, ArrayType type);
  // None if only a run can tell. Throws, without a place, if they do not fit.
  std::optional<ArrayTypes> Infer(const Node& node, bool guesses);
  void Push(Node node);
  // Forgets the nodes and the values from these numbers on.
  void Truncate(size_t num_nodes, int num_values);

  // The graph's source. An operator in it has no ports.
  std::shared_ptr<NetDef> source_;

 private:
  Value Constant(const std::shared_ptr<const Tensor>& tensor);
  Symbols Append(Node node, const ArrayTypes& types,
                 const Values& updated = {});

  std::deque<Known> known_;                 // By value.
  std::map<std::string, Value> constants_;  // By type and elements.
  ResultTypes result_types_;
};

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_TRACE_H_
