// Functions of expressions that are called on tensors, with no workspace in
// sight. This header brings all that expressions need. docs/expressions.md is
// the guide.

#ifndef DOPPIO_WORKSPACE_FUNCTION_FUNCTION_H_
#define DOPPIO_WORKSPACE_FUNCTION_FUNCTION_H_

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/compile/compile.h"
#include "doppio/workspace/layers/model.h"
#include "doppio/workspace/math/functions.h"
#include "doppio/workspace/math/transforms.h"
#include "doppio/workspace/train/options.h"

namespace doppio::math {

using layers::InputSpec;

struct FunctionOptions {
  // Of a model: which to give, by default all. Of a body: the names of its
  // results in files, by default y, or y0, y1 and so on. They are read once the
  // body has run.
  std::vector<std::string> outputs = {};
  const Device* device = nullptr;  // Null for the model's, or else the CPU.
  int threads = 0;                 // 0 for all the cores that it may use.
  int64_t seed = 0;                // For a body's random numbers.
};

// A net's inference form with its weights. A call at the shapes of an earlier
// one is arithmetic alone. Calls are safe from several threads, unless the
// model has a state.
class DOPPIO_EXPORT Function {
 public:
  // Calls `body` once, on symbols for these inputs.
  Function(const Body& body, const std::vector<InputSpec>& inputs,
           const FunctionOptions& options = {});
  // It takes the model's inputs that the outputs need, and carries its states
  // from call to call. It shares the weights, so it follows their training.
  explicit Function(const layers::Model& model,
                    const FunctionOptions& options = {});
  // From the folder that Save or Model::Save has written.
  static Function Load(const std::string& folder,
                       const FunctionOptions& options = {});

  Function(Function&&) noexcept;
  Function& operator=(Function&&) noexcept;
  ~Function();

  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  const layers::Model& model() const;
  const NetDef& net() const;  // Its outputs, and then what the states become.

  // Reads the inputs where they are. Throws unless they are as declared.
  std::vector<Tensor> Run(std::span<const Tensor> inputs) const;
  template <std::same_as<Tensor>... Tensors>
  std::vector<Tensor> operator()(const Tensors&... inputs) const {
    const std::array<Tensor, sizeof...(inputs)> views = {
        Tensor::Borrow(inputs.dtype(), inputs.shape(),
                       const_cast<void*>(inputs.raw()), inputs.memory())...};
    return Run(views);
  }
  // Returns the states to their first values.
  void Reset();

  // Writes the part of its model that it needs, as Model::Save does.
  void Save(const std::string& folder) const;
  // A state becomes an input, and what it becomes an output.
  void ExportOnnx(const std::string& path) const;
  // As CompileToFiles. `options.inputs` must give those with open extents.
  GeneratedC CompileToC(const std::string& path,
                        CompileOptions options = {}) const;

 private:
  struct State;
  explicit Function(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

struct MinimizeOptions {
  Optimizer optimizer = Optimizer::kLbfgs;
  // L-BFGS stops sooner, once a step no longer lowers the loss.
  int64_t steps = 100;
  std::optional<double> learning_rate = {};
  NetOptions net = {};
};

struct Minimum {
  Symbols x;                   // The best that it met, as constants.
  double loss = 0;             // At x.
  std::vector<double> losses;  // Before each step.
  bool converged = false;  // Whether L-BFGS stopped before its steps ran out.
};

// Lowers the scalar that `loss` returns, from the constants `start`.
DOPPIO_EXPORT Minimum minimize(const Body& loss, const Symbols& start,
                               const MinimizeOptions& options = {});

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_FUNCTION_FUNCTION_H_
