// Writes a net and its init net, layer by layer. docs/layers.md is the guide.
//
// A Model shares its contents with its symbols and scopes, so those stay valid
// after the Model is gone. Const methods are safe from several threads while
// nobody adds to the model or changes its workspace. Adding one operator or
// layer either succeeds, or throws an Error and leaves the model as it was.

#ifndef DOPPIO_WORKSPACE_LAYERS_MODEL_H_
#define DOPPIO_WORKSPACE_LAYERS_MODEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/inspect/summary.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/math/symbol.h"

namespace doppio::layers {

struct ModelState;

using math::Extents;
using math::kOpen;
using math::Symbol;
using math::Symbols;

// An input that must have this type in every run.
struct InputSpec {
  std::string name;
  Extents extents;
  DType dtype = DType::kFloat32;
  // Whether expressions take it as a plain number, whose type gives way to an
  // array's.
  bool is_number = false;
};

// Where operators and weights are added: a model, or a layer within it.
class DOPPIO_EXPORT Scope {
 public:
  // Adds an operator, and returns its output. Throws if shapes do not fit.
  Symbol Op(std::string_view type, const Symbols& inputs,
            const Arguments& args = {},
            std::source_location where = std::source_location::current());
  // One with `count` outputs. Further ones overwrite the weights `updated`.
  Symbols Op(std::string_view type, const Symbols& inputs,
             const Arguments& args, int count, const Symbols& updated = {},
             std::source_location where = std::source_location::current());

  // Weights that the operator `fill` makes in the init net, by default of
  // dtype(). A layer that is used again gets those of its first use.
  Symbol Weights(const std::string& name, std::string_view fill,
                 const Arguments& args);

  DType dtype() const;

 protected:
  friend class Layer;
  friend struct ModelState;
  explicit Scope(std::shared_ptr<ModelState> state);

  std::shared_ptr<ModelState> state_;
};

// An immutable function from symbols to a symbol. All uses of a layer and of
// its copies within one model share their weights. layers.h has the usual ones.
class DOPPIO_EXPORT Layer {
 public:
  using Body = std::function<Symbol(Scope&, const Symbols& inputs)>;
  // For a layer that has further results after its first, such as a state.
  using BodyOfSeveral = std::function<Symbols(Scope&, const Symbols& inputs)>;

  // `body` may use operators and other layers. `num_inputs` 0 allows any
  // number.
  Layer(std::string type, Body body, int num_inputs = 1);
  Layer(std::string type, BodyOfSeveral body, int num_inputs = 1);

  // One that does the same under this name, with weights of its own. Layers
  // inside it remain shared.
  [[nodiscard]] Layer Named(std::string name) const;

  // The inputs must belong to one model. An Error names the caller's line.
  Symbol operator()(
      const Symbol& input,
      std::source_location where = std::source_location::current()) const;
  Symbol operator()(
      const Symbols& inputs,
      std::source_location where = std::source_location::current()) const;
  // The same, but it gives all the results.
  Symbols Results(
      const Symbols& inputs,
      std::source_location where = std::source_location::current()) const;

 private:
  struct Definition;
  std::shared_ptr<const Definition> definition_;
};

// A net with its weights.
class DOPPIO_EXPORT Model : public Scope {
 public:
  // `dtype` is that of the weights: float32 or float64.
  explicit Model(int64_t seed = 0, DType dtype = DType::kFloat32);
  Model(Model&&) noexcept = default;
  Model& operator=(Model&&) noexcept = default;

  // A handle to this same model.
  [[nodiscard]] Model Share() const;

  // With no extent that is kOpen, the shape is an example, batch included, and
  // a run may feed another batch size.
  Symbol Input(const std::string& name, const Extents& shape);
  Symbol Input(const std::string& name, const Extents& shape, DType dtype);
  Symbol Input(const InputSpec& spec);
  // Weights that start as `value`. The init net leaves them alone.
  Symbol Parameter(const std::string& name, const Tensor& value);
  // The same, but they are not trained.
  Symbol Constant(const std::string& name, const Tensor& value);
  // A value that a Function or a Session carries from one call to the next,
  // once Update has said what it becomes. Training and Predict always start
  // from `first`. Give `extents` if some of them change, as a KV cache's length
  // does.
  Symbol State(const std::string& name, const Tensor& first,
               const std::optional<Extents>& extents = {});
  void Update(const Symbol& state, const Symbol& next);
  // Names a value, and makes it one of the net's outputs.
  void Output(const std::string& name, const Symbol& value);
  // An input, output or weight by its name.
  Symbol Find(const std::string& name) const;
  // Symbol::name, but it throws if the symbol is another model's.
  std::string NameOf(const Symbol& symbol) const;

  // The training form, and what makes fresh weights for it. The model owns
  // both. Ask again after adding to it.
  const NetDef& net() const;
  const NetDef& init_net() const;
  // The training form, with only what these blobs need.
  NetDef TrainingNet(const std::vector<std::string>& outputs) const;
  // The inference form, with only what these outputs need; by default all.
  NetDef InferenceNet(const std::vector<std::string>& outputs = {}) const;

  // Their names, in order, and from each state to the output that it becomes.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  const std::map<std::string, std::string>& carry() const;

  // It holds the weights, and is where a Trainer works.
  Workspace& workspace();
  const Workspace& workspace() const;
  const Device& device() const;

  // Runs the inference form once, on device(). To run often, make a Net.
  Tensor Predict(const std::string& output, const NamedTensors& inputs) const;
  // What leads to the outputs, for the declared inputs, with 1 for each open
  // extent, or others in their place.
  Summary Summarize(const NamedTypes& inputs = {}) const;

  // An independent model whose weights are on that device, which must outlive
  // it.
  [[nodiscard]] Model CopyTo(const Device& device) const;

  // A folder with net.pbtxt, inference.pbtxt, init.pbtxt and weights.npz.
  void Save(const std::string& folder) const;
  static Model Load(const std::string& folder);

 private:
  explicit Model(std::shared_ptr<ModelState> state);
};

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_MODEL_H_
