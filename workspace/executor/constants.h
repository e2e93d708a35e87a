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
// owns nothing: a constant goes with the last net that uses it, or with the
// last weight that it stands in for (fold_inverse.h). Safe from
// several threads.
class ConstantCache {
 public:
  // Keeps constants alive.
  struct Lease {
    std::vector<std::shared_ptr<const void>> held;
    int64_t bytes = 0;
  };

  enum class Nodes { kOfWeights, kAll };

  // Gives a blob to each value that folds and that is a result, or is read by a
  // node that this does not fold. With kOfWeights it folds only nodes that do
  // not vary with the inputs. `prepared` is by Node::id.
  Lease Fold(Nodes which, const ConstantPart& part, const ShapeProgram& program,
             const std::vector<const PreparedOperator*>& prepared,
             Inference& inference);

  // A blob that holds this tensor, which is the one in use if there is one.
  std::shared_ptr<const Blob> Share(Tensor tensor);

 private:
  class Folding;
  // One operator on certain inputs.
  struct Entry {
    uint64_t serial;  // Later keys name it so, since an address may come again.
    Arguments args;
    std::shared_ptr<const ControlFlow> control;
    std::vector<std::weak_ptr<const Blob>> outputs;
  };

  std::shared_ptr<Entry> Find(std::string key, const ParsedOperator& op);

  std::mutex shared_mutex_;  // Fold may call Share, so it has its own.
  std::unordered_map<size_t, std::weak_ptr<const Blob>> shared_;  // By hash.

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<Entry>> entries_;
  uint64_t num_entries_ = 0;
  size_t next_sweep_ = 64;  // The size at which expired entries are erased.
};

// Whether a node with these outputs has work to do, and that is done before the
// run.
bool Folds(std::span<const Value> outputs, const PreparedOperator& prepared,
           const Inference& inference);

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CONSTANTS_H_
