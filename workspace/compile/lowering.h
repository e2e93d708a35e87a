// Takes a graph's nodes to statements, at fixed shapes.

#ifndef DOPPIO_WORKSPACE_COMPILE_LOWERING_H_
#define DOPPIO_WORKSPACE_COMPILE_LOWERING_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/compile/emitter.h"
#include "doppio/workspace/graph/inference.h"
#include "doppio/workspace/graph/widening.h"

namespace doppio::codegen {

class Site;

// Where a lowering reports. Both may be the same.
struct Reports {
  Mistakes& invalid;      // What the runtime would refuse at these shapes.
  Mistakes& unsupported;  // What only C lacks.
};

// It folds constants and follows views as a plan does, and gives each other
// node to its rule (rules.h), or else expands it.
class Lowering {
 public:
  // The graph must have been simplified. `emitter.place` is where it is.
  Lowering(Graph graph, const Emitter& emitter, Reports reports);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;

  // Expands the composite operators, and drops or merges what it can without
  // shapes. Only a net, and no region, numbers its random operators.
  static void Simplify(Graph& graph, const Values& results, bool is_net);

  // Says where a value is that no node writes.
  void Bind(Value value, const Operand& operand);
  // Where the seed and the count of runs are, if random numbers can be drawn.
  void BindRandomState(const Operand& state) { random_state_ = state; }

  // Lowers all that `results` and the effects need. The other nodes only give
  // shapes.
  void Run(const Values& results);

  // These give none for a value that depends on a mistake. The second also does
  // for one that Run has not computed.
  std::optional<TensorType> TypeOf(Value value) const;
  Operand OperandOf(Value value);

 private:
  friend class Site;

  struct Known {
    Operand operand = {};
    std::string name = {};  // For a constant.
    // Whether it is a weight of bytes, or is made from one in each run.
    bool is_compact = false;
  };

  Known& known(Value value);
  void LowerNodes(const Values& results);
  void Lower(Node node, const std::vector<bool>& wanted);
  void LowerWidened(const Node& node, const std::vector<bool>& wanted);
  const PreparedOperator* Infer(const Node& node, bool is_live);
  bool IsBetterComputed(const Node& node, const PreparedOperator& prepared);
  void NameConstants(const Node& node);
  void Compute(const Node& node, const std::vector<bool>& wanted);
  void Report(Mistakes& mistakes, const Node& node, Error error);
  std::string PlaceOf(const Node& node) const;
  Emitter EmitterFor(const Node& node) const;
  // In regions.cc.
  void LowerRegions(const Node& node, const std::vector<bool>& wanted);

  Graph graph_;
  Emitter emitter_;
  Reports reports_;
  Inference inference_;
  Widening widening_;
  std::deque<Known> known_;  // By value.
  std::deque<Blob> blobs_;
  Operand random_state_;
  int last_reported_ = -1;  // An origin.
};

// A node as its rule sees it. Its shapes have been checked.
class Site : public Emitter {
 public:
  Site(Lowering& lowering, const Node& node, const std::vector<bool>& wanted);

  const std::string& type() const { return node.type(); }
  int num_inputs() const { return static_cast<int>(node.inputs.size()); }
  int num_outputs() const { return static_cast<int>(node.outputs.size()); }
  bool has(int i) const { return i < num_inputs() && node.inputs[i]; }
  bool wants(int i) const { return i < num_outputs() && wanted_[i]; }

  // These two also serve an input whose elements are not read.
  const Shape& shape(int i) const;
  DType dtype(int i) const;
  Operand in(int i) const { return lowering_.OperandOf(node.inputs[i]); }
  // The input's elements, if they are constant.
  std::optional<Tensor> elements(int i) const;

  // Memory for an output, which the rule must fill if it is wanted.
  Operand out(int i) const;
  const TensorType& out_type(int i) const;  // As the runtime has it.
  const Shape& out_shape(int i) const { return out_type(i).shape; }
  // In place of that.
  void SetOutput(int i, const Operand& operand) const;

  // Lowers another operator, and returns its first outputs. An input may be
  // none.
  std::vector<Operand> Op(std::string_view type,
                          const std::vector<Operand>& inputs,
                          const Arguments& args = {}, int count = 1) const;
  // The seed and the count of runs. Throws within a region.
  Operand RandomState() const;
  const Registry& registry() const { return *lowering_.graph_.registry; }

  const Node& node;

 private:
  Lowering& lowering_;
  std::vector<bool> wanted_;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_LOWERING_H_
