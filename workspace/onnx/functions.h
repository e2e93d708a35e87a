// A model's own functions, which are translated anew at each call.

#ifndef DOPPIO_WORKSPACE_ONNX_FUNCTIONS_H_
#define DOPPIO_WORKSPACE_ONNX_FUNCTIONS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

// "Relu" in the standard domain, and otherwise "com.microsoft.Gelu".
std::string FullType(const std::string& domain, const std::string& name);
inline std::string FullType(const file::Node& node) {
  return FullType(node.domain(), node.op_type());
}

class Functions {
 public:
  // Of functions and subgraphs together.
  static constexpr int kDeepest = 32;
  // What calls may add to a model.
  static constexpr int64_t kMostNodes = 250'000, kMostBytes = 1 << 30;

  // Throws if a function that the graph uses calls itself, or if they go past
  // those limits. The model must outlive it.
  explicit Functions(const file::Model& model);

  const file::Function* Find(const file::Node& call) const;
  // The nodes that the graph holds or calls, at any depth and each once.
  const std::vector<const file::Node*>& used_nodes() const { return used_; }
  // The function's nodes, with the call's attributes where they refer to them,
  // and without the inputs that it leaves out.
  file::Graph Body(const file::Function& function, const file::Node& call);

 private:
  struct Cost {
    int64_t nodes = 0, bytes = 0;
    int depth = 0;
  };
  using Nodes = google::protobuf::RepeatedPtrField<file::Node>;

  Cost CostOf(const Nodes& nodes, int depth, bool is_called);
  Cost CostOf(const file::Function& function, int depth);
  void Substitute(file::Graph& graph, const file::Function& function,
                  const file::Node& call);

  std::map<std::string, const file::Function*> by_name_;
  // With a depth of -1 while it is being counted.
  std::map<const file::Function*, Cost> costs_;
  std::vector<const file::Node*> used_;
  int64_t bytes_ = 0;
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_FUNCTIONS_H_
