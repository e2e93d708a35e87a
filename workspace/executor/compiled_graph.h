#ifndef DOPPIO_WORKSPACE_EXECUTOR_COMPILED_GRAPH_H_
#define DOPPIO_WORKSPACE_EXECUTOR_COMPILED_GRAPH_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "doppio/workspace/executor/constants.h"
#include "doppio/workspace/executor/stage.h"

namespace doppio::executor {

struct Plan;

// The blobs of a stage's inputs, in order. Each holds a tensor.
using InputBlobs = std::span<const Blob* const>;

// What a compiled graph or a plan takes for granted of one input.
struct Assumption {
  const TensorType* type;
  const Memory* memory;
  // Null unless it is a weight.
  const Blob* weight = nullptr;
  // If its elements matter: a weight's version, or else the elements.
  uint64_t version = 0;
  const Tensor* elements = nullptr;
};

// Whether the blob holds a tensor of which all that is true.
inline bool Holds(const Assumption& assumed, const Stage::Input& input,
                  const Blob& blob) {
  if (!blob.is_tensor()) return false;
  const TensorType& type = blob.type();
  // Comparing whole shapes calls memcmp, which shows in a net of 100 ns.
  const Shape &now = type.shape, &before = assumed.type->shape;
  bool differs =
      type.dtype != assumed.type->dtype || now.rank() != before.rank();
  for (int i = 0; i < now.rank(); ++i)
    differs |= now.begin()[i] != before.begin()[i];
  const Blob* const weight =
      input.is_read_only && blob.is_parameter() ? &blob : nullptr;
  if (differs || &blob.memory() != assumed.memory || weight != assumed.weight)
    return false;
  if (!assumed.elements)
    return assumed.version == 0 || assumed.version == blob.version();
  const Tensor& tensor = blob.tensor();
  return assumed.memory == &HostMemory()
             ? tensor == *assumed.elements
             : tensor.To(HostMemory()) == *assumed.elements;
}

// A stage after its passes, with the work on its weights done. It serves all
// inputs that give its values the same ShapePatterns as the first did. It never
// changes, so any number of threads may plan from it.
class CompiledGraph : public std::enable_shared_from_this<CompiledGraph> {
 public:
  // Throws one Error with all that the nodes refuse of these inputs. The stage,
  // the cache and the weights' blobs must outlive it.
  CompiledGraph(const Stage& stage, InputBlobs inputs,
                const NetOptions& options, ConstantCache& constants);

  // Whether the weights among the inputs are those that it was compiled for.
  bool HasWeights(InputBlobs inputs) const;
  // For inputs with those weights. Null if it does not serve their shapes.
  std::unique_ptr<Plan> PlanFor(InputBlobs inputs) const;

  // Its nodes are those that may have work in a run, or are views.
  const Graph& graph() const { return graph_; }
  // The same nodes, in the same order.
  const NodeList& schedule() const { return schedule_; }

 private:
  // Tells the inference of the inputs that are not weights.
  void SetInputs(InputBlobs inputs, Inference& inference) const;
  Inference& WithInputs(InputBlobs inputs);
  std::vector<Assumption> AssumptionsOf(InputBlobs inputs,
                                        const Inference& inference) const;
  void DropKnownNodes();

  const Stage& stage_;
  ConstantCache& constants_;
  Graph graph_;
  Inference inference_;
  ShapeProgram program_;
  NodeList schedule_;
  Values inputs_;  // Those that are not weights.
  ConstantCache::Lease folded_;
  std::optional<ConstantPart> constant_part_;  // What each plan folds.
  std::vector<Assumption> assumptions_;        // By input.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_COMPILED_GRAPH_H_
