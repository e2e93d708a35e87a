// A model that keeps state from one call to the next, such as a filter or a
// decoder. docs/embedding.md is the guide.

#ifndef DOPPIO_WORKSPACE_SESSION_H_
#define DOPPIO_WORKSPACE_SESSION_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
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

struct SessionOptions {
  // From an input to the output that it takes in the next call. By default the
  // states that a layers::Model has declared.
  std::map<std::string, std::string> carry = {};
  // By default the net's external_output, or else its last operator's outputs,
  // without those that are carried.
  std::vector<std::string> outputs = {};
  // Null for what the net's device_option says, or else the CPU.
  const Device* device = nullptr;
  // For each call. 0 for all the cores that the process may use.
  int threads = 1;
};

// Runs a net's inference form, and carries some of its outputs to its inputs.
// It is for one thread at a time, which may be another in each call.
//
// With one thread on the CPU, a call like an earlier one, in its shapes and in
// the names that it feeds, takes no lock, allocation or system call.
class DOPPIO_EXPORT Session {
 public:
  // A tensor that it takes or gives, as the net declares it.
  struct Port {
    static constexpr int64_t kOpen = -1;

    std::string name;
    // Both are missing if there is no declaration. An extent may be kOpen.
    std::optional<DType> dtype = {};
    std::optional<std::vector<int64_t>> shape = {};
  };

  // It owns neither.
  struct Input {
    std::string_view name;
    const Tensor& tensor;
  };

  // These take what LoadModel and LoadModelFromBytes take (workspace/load.h).
  static Session FromFiles(const std::string& net_path,
                           const std::string& weights_path = "",
                           const SessionOptions& options = {});
  static Session FromBytes(std::string_view net, std::string_view weights = {},
                           const SessionOptions& options = {});
  // With the parameters and the registry of a workspace, which must outlive it
  // and its copies. They may be fed anew or trained while no call is under way.
  Session(const Workspace& weights, const NetDef& net,
          const SessionOptions& options = {});

  // A copy shares the weights and the compiled net, and may run beside the
  // original. It has the same state, random numbers included, and no outputs.
  Session(const Session& other);
  // Between copies of one session this copies only the state.
  Session& operator=(const Session& other);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // What each call must be fed, what it gives, and the inputs that are carried.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const std::vector<Port>& states() const;

  // Reads the tensors where they are. They must be as the net declares them,
  // and may be the last call's outputs. A carried input that is among them
  // replaces the state, and an input that the outputs do not need is ignored.
  // If it throws, the state is as it was and there are no outputs.
  void Run(std::span<const Input> inputs);
  void Run(std::initializer_list<Input> inputs) {
    Run(std::span(inputs.begin(), inputs.size()));
  }

  // A result of the last call, on the host. It is valid until the next call of
  // a method that is not const.
  const Tensor& Output(std::string_view name) const;
  // Moves them all out, in the order of outputs(). The next call allocates.
  std::vector<Tensor> TakeOutputs();

  // What a carried input will get in the next call. It is on the host, and
  // valid as long as an Output. These two also take "doppio/random_state",
  // which is int64 [2]: the seed, and how many runs have drawn from it.
  const Tensor& State(std::string_view name) const;
  void SetState(std::string_view name, const Tensor& tensor);

  // Returns to the start, random numbers included. A state starts as the
  // parameter of its name, or else as zeros of its declared shape. If that is
  // open or not declared, it has no value until it is fed or set.
  void Reset();

 private:
  struct Model;
  struct Instance;
  Session(std::unique_ptr<Workspace> weights, const NetDef& net,
          const SessionOptions& options);

  std::unique_ptr<Instance> instance_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_SESSION_H_
