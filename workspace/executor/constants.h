// Computing once what depends on weights and shapes alone.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_CONSTANTS_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CONSTANTS_H_

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/workspace/graph/shape_program.h"

namespace doppio::executor {

// The part of a graph that folding looks at.
struct ConstantPart {
  // The nodes that have an output which is a constant.
  explicit ConstantPart(const Inference& inference);

  std::vector<const Node*> nodes;
  // The constants that are results, or that other nodes read.
  Values exposed;
};

// What nets have folded, by how it was computed, so that the nets of a
// workspace and its children share one copy of it and of its packed forms. It
// owns nothing: a constant goes with the last net that uses it. Safe from
// several threads.
class ConstantCache {
 public:
  // Keeps constants alive.
  using Lease = std::vector<std::shared_ptr<const void>>;

  enum class Nodes { kOfWeights, kAll };

  // Gives a blob to each value that folds and that is a result, or is read by a
  // node that this does not fold. With kOfWeights it folds only nodes that do
  // not vary with the inputs. `prepared` is by Node::id.
  Lease Fold(Nodes which, const ConstantPart& part, const ShapeProgram& program,
             const std::vector<const PreparedOperator*>& prepared,
             Inference& inference);

 private:
  class Folding;
  // One operator on certain inputs.
  struct Entry {
    Arguments args;
    std::vector<std::weak_ptr<const Blob>> outputs;
  };

  std::shared_ptr<Entry> Find(std::string key, const ParsedOperator& op);

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<Entry>> entries_;
  size_t next_sweep_ = 64;  // The size at which expired entries are erased.
};

// Whether the node has work to do, and that is done before the run.
bool Folds(const Node& node, const PreparedOperator& prepared,
           const Inference& inference);

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CONSTANTS_H_
