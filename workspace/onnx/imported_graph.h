// The graph that an ONNX model is translated to. Of a value it knows the type
// and rank but not the extents: those are computed in the net, from Shape, and
// fold away when it is prepared. So a net is right for inputs of any size.

#ifndef DOPPIO_WORKSPACE_ONNX_IMPORTED_GRAPH_H_
#define DOPPIO_WORKSPACE_ONNX_IMPORTED_GRAPH_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/region.h"

namespace doppio {
struct NetAndWeights;
}  // namespace doppio

namespace doppio::onnx {

class ImportedGraph;
struct Sequence;

using Ints = std::vector<int64_t>;

struct RankedType {
  DType dtype;
  int rank;
  // The number of elements if no input can change it, as for a vector of
  // extents, whose length is the rank of what it shapes. Otherwise -1.
  int64_t size = -1;
};

struct RankedValueData : RankedType {
  bool is_constant() const { return tensor && !is_weight; }

  ImportedGraph* graph;
  Value value;
  std::string name;  // Empty for a temporary.
  // A weight that has been widened shares the narrow one's.
  std::shared_ptr<Tensor> tensor;
  bool is_weight = false;
  bool is_input = false;  // Of the model. A weight is then only its default.
  RankedValueData* unrounded = nullptr;  // Of a narrow float that is computed.
  int node = -1;                // The index of the node that writes it, if any.
  bool is_elementwise = false;  // Whether that broadcasts its inputs.
  // Whether `rank` is only the likeliest, as after a Squeeze of open extents.
  bool rank_varies = false;
  Ints declared =
      {};  // Of an input of the model. Negative where they are open.
  std::shared_ptr<const Sequence> sequence =
      {};  // If it is one, and no tensor.
};

// A value with what ONNX says of it, or null for an input that is left out. Its
// graph owns it.
using RankedValue = RankedValueData*;
using RankedValues = std::vector<RankedValue>;

class ImportedGraph {
 public:
  // Constants with more elements are not computed here, nor integer
  // initializers written into the net.
  static constexpr int64_t kSmall = 1024;

  // A short file may expand to gigabytes, as when functions split sequences. So
  // what is added is counted, in entries of about 32 bytes: one for an operand,
  // a sequence's tensor or a computed element, and 16 for a value.
  static constexpr int64_t kMostEntries = 1 << 25;

  ImportedGraph();

  // Throws once there have been too many, as does all that adds to them.
  void EnforceNotTooLarge() const;

  RankedValue Input(const RankedType& type);
  RankedValue Constant(Tensor tensor);
  RankedValue Weight(Tensor tensor);
  RankedValue List(const RankedType& type, Sequence sequence);

  // Appends an operator. One on small constants gives constants instead. Throws
  // if it lacks the inputs' type.
  RankedValues Emit(std::string_view type, const RankedValues& inputs,
                    const Arguments& args,
                    const std::vector<RankedType>& results);

  // Appends a Scan, a While or an If.
  RankedValues Emit(ControlFlow flow, const RankedValues& inputs,
                    const std::vector<RankedType>& results);

  size_t num_nodes() const { return graph_.nodes.size(); }
  // Drops the nodes from `first` on, whose results nobody may use.
  void DropNodesFrom(size_t first) { graph_.nodes.resize(first); }
  // Moves the nodes from `first` on into a region with these ports. It fills
  // its own constants, and adds to `inputs` whatever else it uses.
  Region Outline(size_t first, RankedValues& inputs,
                 const RankedValues& outputs);

  // The node that writes x, or null unless it is an operator of this type. It
  // is valid until the next Emit.
  const Node* Producer(RankedValue x, std::string_view type) const;
  const Node& node(int index) const { return graph_.nodes[index]; }
  RankedValue InputOf(const Node& node, size_t i) const {
    return by_value_[node.inputs[i].id];
  }
  RankedValue OutputOf(const Node& node, size_t i) const {
    return by_value_[node.outputs[i].id];
  }

  // Has the net check the extents that this input declares, or by default that
  // all do. Otherwise it takes any, since nothing depends on them.
  void RelyOnDeclaration(RankedValue input = nullptr) {
    relied_on_.insert(input);
  }
  // Of a value that has a tensor. If it is only an input's default, the net
  // checks that nothing else is fed.
  const Tensor& ElementsOf(RankedValue x);

  // The temporaries from now on are named "stem/1", "stem/2" and so on.
  void SetStem(std::string stem) {
    stems_.emplace_back(values_.size(), std::move(stem));
  }

  // Keeps only what the outputs need, and moves the weights out. Nothing may be
  // called after it.
  NetAndWeights Finish(
      const std::vector<std::pair<std::string, RankedValue>>& outputs,
      std::set<std::string> taken_names);

 private:
  void CountEntries(size_t count);
  RankedValue Add(const RankedType& type, Value value);
  RankedValue AddConstant(Tensor tensor, Value value);
  RankedValues FoldLastNode();
  void CheckTypesOfLastNode();
  RankedValues EmitChecks();
  void FillConstants(const Values& results);
  void NameValues(std::set<std::string> taken_names);

  Graph graph_;
  IncrementalInference inference_;  // Of constants alone.
  std::deque<RankedValueData> values_;
  RankedValues by_value_;
  // The operators, with their arguments and types, that have been tried.
  std::set<std::vector<size_t>> checked_;
  std::set<RankedValue> relied_on_;
  std::set<const Tensor*> read_tensors_;
  int64_t entries_ = 0;
  std::set<int> filled_in_regions_;  // The ids of constants.
  // Each with the index in `values_` from which it holds.
  std::vector<std::pair<size_t, std::string>> stems_;
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_IMPORTED_GRAPH_H_
