#ifndef DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
#define DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/layers/model.h"

namespace doppio::layers {

// What a Model, its scopes and its symbols share.
struct ModelState : std::enable_shared_from_this<ModelState> {
  enum class Role { kInput, kWeights, kComputed, kOutput };
  struct Entry {
    std::string name;
    TensorType type;
    Role role;
    // Of integers that follow from shapes, which a later shape rule may need.
    std::optional<Tensor> value = {};
    // The operators that name it, and perhaps some that were rolled back.
    std::vector<int> operators = {};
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
    int operators, fills;
    int64_t next_id;
    size_t paths;
  };

  // These throw for a name that is taken or unknown, or a foreign symbol.
  Symbol Add(Entry entry);
  Symbol Find(const std::string& name);
  Entry& EntryOf(const Symbol& symbol);
  void EnforceFree(const std::string& name) const;

  // The outputs of an operator whose inputs are in the model.
  std::vector<Entry> Infer(const OperatorDef& def) const;
  // Adds that operator and its new outputs.
  void Append(const OperatorDef& def);
  void AddWeights(const OperatorDef& fill, const Tensor& tensor);

  // `prefix` and the first number from `least` on that make a name which is not
  // taken. Each search goes on where the last for that prefix ended.
  std::string NumberedName(
      const std::string& prefix, int least,
      const std::function<bool(const std::string&)>& taken);

  Mark mark() const;
  void RollBack(const Mark& mark);

  // The training form, with only what these blobs need.
  NetDef NetFor(const std::vector<std::string>& outputs) const;

  DType dtype = DType::kFloat32;
  const Device* device = &CpuDevice();
  NetDef net, init;
  Workspace workspace;

  std::map<int64_t, Entry> entries;  // By ids, which are never used again.
  std::map<std::string, int64_t> ids;
  int64_t next_id = 0;

  std::vector<Call> calls;  // Those under way, outermost first.
  std::map<std::shared_ptr<const void>, KnownLayer> layers;
  std::set<std::string> paths;
  std::vector<std::string> paths_in_order;
  std::map<std::string, int> last_numbers;  // By prefix, for NumberedName.
};

// "main.cc:12", for messages.
std::string LineOf(const std::source_location& where);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
