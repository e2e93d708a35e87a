#ifndef DOPPIO_WORKSPACE_ONNX_IMPORTED_WEIGHTS_H_
#define DOPPIO_WORKSPACE_ONNX_IMPORTED_WEIGHTS_H_

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "doppio/workspace/onnx/imported_graph.h"
#include "doppio/workspace/onnx/stored_weights.h"

namespace doppio::onnx {

// Makes a model's stored tensors the values of the graph that it is translated
// to. All that it is given must outlive it.
class ImportedWeights {
 public:
  ImportedWeights(const file::Model& model, const Functions& functions,
                  TensorReader& tensors, ImportedGraph& graph);

  // A weight or a constant. An input's default is always a weight.
  RankedValue Initializer(const file::Tensor& proto, bool is_default);
  // The weight that a Constant or an Identity stands for, or else null.
  RankedValue OutputOf(const file::Node& node);
  // The node's own copy of what it reads at this input, or else null. A new one
  // has the name of its module's parameter, if that is known.
  RankedValue ShareOf(
      const file::Node& node, size_t input,
      const std::function<void(RankedValue, const std::string&)>& name);

  // Has the finished net say what each of its weights is.
  void Describe(NetAndWeights& model) const;

 private:
  RankedValue Make(int index);

  TensorReader& tensors_;
  ImportedGraph& graph_;
  std::vector<StoredWeight> stored_;
  // Those that are blobs: by initializer or node with -1, or by reader.
  std::map<std::pair<const void*, int>, int> indices_;
  RankedValues values_;  // By stored weight.
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_IMPORTED_WEIGHTS_H_
