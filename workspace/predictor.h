// A model that serves any number of threads. docs/embedding.md is the guide.

#ifndef DOPPIO_WORKSPACE_PREDICTOR_H_
#define DOPPIO_WORKSPACE_PREDICTOR_H_

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

class NetDef;
class Workspace;

struct PredictorOptions {
  // By default, the blobs that the outputs depend on and that are not
  // parameters: those of the net's external_input first, in its order.
  std::vector<std::string> inputs = {};
  // By default the net's external_output, or else its last operator's outputs.
  std::vector<std::string> outputs = {};
  // Null for what the net's device_option says, or else the CPU.
  const Device* device = nullptr;
  // For each run. 0 for all the cores that the process may use.
  int threads = 1;
};

// Runs a net's inference form as a function: no run changes the weights or sees
// what an earlier one wrote. Const methods are safe from several threads, which
// share the weights and do not wait for each other.
class DOPPIO_EXPORT Predictor {
 public:
  // These take what LoadModel and LoadModelFromBytes take (workspace/load.h).
  static Predictor FromFiles(const std::string& net_path,
                             const std::string& weights_path = "",
                             const PredictorOptions& options = {});
  static Predictor FromBytes(std::string_view net,
                             std::string_view weights = {},
                             const PredictorOptions& options = {});
  // With the parameters and the registry of a workspace, which must outlive it.
  // They may be fed anew or trained while no run is under way.
  Predictor(const Workspace& weights, const NetDef& net,
            const PredictorOptions& options = {});

  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  // The names of the tensors that Run takes and gives, in order.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;

  // Reads the inputs where they are, and writes the results into `outputs`,
  // which must already have their types and shapes. Tensor::Borrow makes either
  // from the caller's buffers. Allocates nothing once a thread has run with
  // inputs of these shapes.
  void Run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  // Gives new tensors, for when their shapes are not known.
  std::vector<Tensor> Run(std::span<const Tensor> inputs) const;

 private:
  struct State;
  Predictor(std::unique_ptr<Workspace> weights, const NetDef& net,
            const PredictorOptions& options);

  std::unique_ptr<State> state_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_PREDICTOR_H_
