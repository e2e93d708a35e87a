#ifndef DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
#define DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/layers/model.h"
#include "doppio/workspace/math/trace.h"

namespace doppio::layers {

// What a Model, its scopes and its symbols share: a trace in which every value
// is a blob with a name.
struct ModelState final : math::Trace {
  enum class Role {
    kInput,
    kExample,  // An input whose extents a run may change.
    kWeights,  // Those that the init net makes.
    kParameter,
    kConstant,
    kState,
    kComputed,
    kOutput
  };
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
    size_t paths, weights;
  };

  static ModelState& Of(const Scope& scope) { return *scope.state_; }
  // The output that a state becomes.
  static std::string NextOf(const std::string& state) {
    return state + "/next";
  }

  Trace* model() override { return this; }
  std::shared_ptr<ModelState> shared() {
    return std::static_pointer_cast<ModelState>(shared_from_this());
  }

  // These throw for a name that is taken or unknown, or a foreign symbol.
  Symbol Find(const std::string& name);
  Entry& EntryOf(const Symbol& symbol);
  void EnforceFree(const std::string& name) const;

  Symbol AddInput(const InputSpec& spec, bool is_example);
  // Only a state may have `extents` beside those of its tensor.
  Symbol AddWeights(const std::string& name, const Tensor& tensor, Role role,
                    const std::optional<Extents>& extents = {});
  // Gives the value this name, or a copy of it if it has one.
  void AddOutput(const Symbol& symbol, const std::string& name);
  // The type of the first output of an operator of the init net.
  TensorType TypeOfFill(const OperatorDef& fill) const;
  // Builds an empty model up again, which checks that the three fit together.
  void Restore(const NetDef& net, const NetDef& init, const Workspace& weights);

  // `prefix` and the first number from `least` on that make a name which is not
  // taken. Each search goes on where the last for that prefix ended.
  std::string NumberedName(
      const std::string& prefix, int least,
      const std::function<bool(const std::string&)>& taken);

  Mark mark() const;
  void RollBack(const Mark& mark);

  // The outputs, and then what the states become.
  std::vector<std::string> Results() const;
  // Writes these two of its nets, the weights that the first reads, and `more`.
  void Save(const std::string& folder, const NetDef& training,
            const NetDef& inference,
            const std::vector<std::string>& more) const;

  // The training form. These three are safe from several threads.
  const NetDef& WholeNet() const;
  // With only what these blobs need, and with these inputs in any case.
  NetDef NetFor(const std::vector<std::string>& outputs,
                const std::vector<std::string>& inputs = {}) const;
  // For the inputs of one of those, with 1 for each open extent.
  NamedTypes StandIns(const NetDef& net) const;

  DType dtype = DType::kFloat32;
  const Device* device = &CpuDevice();
  // Whether it is the trace of a Function's body. A layer there would get new
  // weights, and not a trained model's.
  bool is_traced = false;
  Workspace workspace;
  mutable std::atomic<int64_t> num_functions = 0;  // Each draws other numbers.
  NetDef init;
  std::vector<std::string> input_names, output_names, weight_names;
  std::map<std::string, std::string> carry;
  std::map<std::string, Entry> entries;

  std::vector<Call> calls;  // Those under way, outermost first.
  // A layer's function may hold symbols, so the model must not keep it alive.
  std::map<std::weak_ptr<const void>, KnownLayer, std::owner_less<>> layers;
  std::set<std::string> paths;
  std::vector<std::string> paths_in_order;

 private:
  Value Adopt(const Symbol& symbol) override;
  void Annotate(OperatorDef& def) const override;
  void Admit(Node& node, const Values& updated) override;

  Symbol AddFed(const std::string& name, Role role, math::ArrayType type);
  void RestoreNode(Node node);
  // `kept` is by value, and picks the nodes and the inputs. Null keeps all.
  NetDef ToNet(const std::vector<bool>* kept,
               const std::vector<std::string>& outputs) const;

  std::map<std::string, int> last_numbers_;  // By prefix, for NumberedName.
  // The constants that were too large to write out, by their elements' hash.
  std::multimap<size_t, std::string> large_constants_;

  mutable std::mutex net_mutex_;
  mutable NetDef net_;
  mutable bool net_is_current_ = true;
};

// "BatchNorm" becomes "batch_norm".
std::string SnakeCase(std::string_view type);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_MODEL_STATE_H_
