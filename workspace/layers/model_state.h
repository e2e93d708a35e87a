#ifndef DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
#define DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/layers/model.h"

namespace doppio::layers {

// What a Model, its scopes and its symbols share.
struct ModelState : std::enable_shared_from_this<ModelState> {
  enum class Role { kInput, kWeights, kComputed, kOutput };
  // A blob. All nodes read the one value, even of weights that a node updates:
  // an update is another value of the same name, and so is nobody's ancestor.
  struct Entry {
    Value value;
    Role role;
  };
  // One use of a layer.
  struct Call {
    std::string path, type;
    std::string first_path;  // That of its first use, which names its weights.
  };
  struct KnownLayer {
    std::string name, first_path;
  };
  // How far the model had got.
  struct Mark {
    size_t nodes;
    int fills, values;
    size_t paths;
  };

  // These throw for a name that is taken or unknown, or a foreign symbol.
  Symbol Find(const std::string& name);
  Entry& EntryOf(const Symbol& symbol);
  void EnforceFree(const std::string& name) const;

  Symbol AddInput(const std::string& name, const TensorType& type);
  // Makes a blob an output, under this name.
  void AddOutput(const Symbol& symbol, const std::string& name);
  void AddWeights(const OperatorDef& fill, const Tensor& tensor);
  // Appends an operator, as part of the layer under way. An output is a new
  // blob or else weights. If it throws, the model is as it was.
  void AddOperator(std::string_view type,
                   const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs,
                   const Arguments& args);
  // The same for a node of `graph` that is not yet in its list.
  void AddNode(Node node);
  // The type of the first output of an operator of the init net.
  TensorType TypeOfFill(const OperatorDef& fill);

  // `prefix` and the first number from `least` on that make a name which is not
  // taken. Each search goes on where the last for that prefix ended.
  std::string NumberedName(
      const std::string& prefix, int least,
      const std::function<bool(const std::string&)>& taken);

  Mark mark() const;
  void RollBack(const Mark& mark);

  // The training form. Both are safe from several threads.
  const NetDef& WholeNet() const;
  // With only what these blobs need.
  NetDef NetFor(const std::vector<std::string>& outputs) const;

  DType dtype = DType::kFloat32;
  const Device* device = &CpuDevice();
  Workspace workspace;
  Graph graph{workspace.registry()};
  IncrementalInference inference{graph, CpuDevice()};
  NetDef init;
  std::vector<std::string> input_names, output_names;
  std::map<std::string, Entry> entries;

  std::vector<Call> calls;  // Those under way, outermost first.
  std::map<std::shared_ptr<const void>, KnownLayer> layers;
  std::set<std::string> paths;
  std::vector<std::string> paths_in_order;

 private:
  Value AddFed(const std::string& name, Role role);
  Value ValueOf(const std::string& name, std::string_view reader) const;
  // One that has been checked, and is not in the graph's list.
  Node NewNode(std::string_view type, const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs, const Arguments& args);
  void Infer(const Node& node);
  // `kept` is by value, and picks the nodes and the inputs. Null keeps all.
  NetDef ToNet(const std::vector<bool>* kept,
               const std::vector<std::string>& outputs) const;

  // By node: the layer that wrote it. The path is empty if none did, or if the
  // node was loaded, since its source then says so.
  std::vector<Call> node_layers_;
  std::map<std::string, int> last_numbers_;  // By prefix, for NumberedName.

  mutable std::mutex net_mutex_;
  mutable NetDef net_;
  mutable bool net_is_current_ = true;
};

// "main.cc:12", for messages.
std::string LineOf(const std::source_location& where);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
