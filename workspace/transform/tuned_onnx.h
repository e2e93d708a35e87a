#ifndef DOPPIO_WORKSPACE_TRANSFORM_TUNED_ONNX_H_
#define DOPPIO_WORKSPACE_TRANSFORM_TUNED_ONNX_H_

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/onnx/stored_weights.h"
#include "doppio/workspace/transform/onnx_editing.h"
#include "doppio/workspace/workspace.h"

namespace doppio::transform {

// An ONNX file that gets new weights. It holds the file open, so that may be
// replaced while a model is trained.
class TunedOnnx {
 public:
  // Throws unless the net was loaded from this file, and each adapter of a
  // quantised weight has a place in it.
  TunedOnnx(const Workspace& workspace, const NetDef& net,
            const std::string& source);

  // Once, for a net that MergeLora has returned.
  void Write(const Workspace& workspace, const NetDef& net,
             const std::string& path);

 private:
  // A node that multiplies by a quantised weight with an adapter.
  struct AdaptedNode {
    std::string weight;
    DType dtype;  // Of its input.
  };

  void FindAdaptedNodes(const Workspace& workspace, const NetDef& net);
  void SetWeight(const Workspace& workspace, const WeightDef& weight);
  void Separate(const onnx::StoredWeight& stored, const std::string& name,
                const Tensor& tensor);
  void AddAdapters(const Workspace& workspace, file::Graph& graph);
  void DeclareNewShapes(const NetDef& net);
  std::string NewName(const std::string& stem);

  file::Model model_;
  onnx::TensorReader reader_;
  std::vector<onnx::StoredWeight> stored_;
  std::set<std::string> names_;
  std::map<const file::Node*, AdaptedNode> adapted_;
  std::set<const file::Node*> removed_;
  std::map<std::string, Shape> reshaped_;
  // The elements of the outermost initializers, which are not copied into their
  // messages.
  std::map<const file::Tensor*, const Tensor*> elements_;
  std::deque<Tensor> converted_;
};

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_TUNED_ONNX_H_
