// The float tensors that an ONNX file stores, and which of them are parameters.
// Loading a model and writing it back both start from this list.

#ifndef DOPPIO_WORKSPACE_ONNX_STORED_WEIGHTS_H_
#define DOPPIO_WORKSPACE_ONNX_STORED_WEIGHTS_H_

#include <string>
#include <utility>
#include <vector>

#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {

struct StoredWeight {
  enum Form {
    kInitializer,
    kConstant,  // The value of `node`.
    // Exporters merge equal tensors. These two are the ones that they removed.
    kIdentity,  // `node` passes on the source.
    kShare,     // `readers` read the source, whose elements are all equal.
  };
  // What the exporter says that it is.
  enum Mark { kUnmarked, kParameter, kBuffer };
  // What its readers do with it. A table is looked up in, or added whole.
  enum Role { kNone, kOfNormalization, kOfLayer, kTable };

  Form form;
  const file::Tensor* tensor;  // For the last two forms, the source's.
  const file::Graph* graph;    // That defines it.
  std::string name;
  const file::Node* node = nullptr;
  int source = -1;
  // Each is a node and one of its inputs. Identity nodes are left out.
  std::vector<std::pair<const file::Node*, int>> readers = {};
  Mark mark = kUnmarked;
  Role role = kNone;
  // "encoder.fc.weight" for a layer's matrix that the exporter only numbered.
  std::string alias = {};

  // ChooseParameters sets these. One that is not a blob is translated as the
  // file has it.
  bool is_blob = false, is_trained = false;
};

// In an order that depends on the file alone. A source precedes its copies.
std::vector<StoredWeight> ListStoredWeights(const file::Model& model,
                                            const Functions& functions,
                                            TensorReader& tensors);

// Follows the exporter's marks, and otherwise the roles. Afterwards the source
// of a blob is a blob.
void ChooseParameters(std::vector<StoredWeight>& weights,
                      TensorReader& tensors);

// Whether it has at most one extent above 1.
bool IsVector(const file::Tensor& proto);
// Whether it is a vector of equal elements, as a new bias or gain is.
bool IsUniformVector(const file::Tensor& proto, TensorReader& tensors);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_STORED_WEIGHTS_H_
