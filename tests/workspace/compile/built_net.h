#ifndef DOPPIO_TESTS_WORKSPACE_COMPILE_BUILT_NET_H_
#define DOPPIO_TESTS_WORKSPACE_COMPILE_BUILT_NET_H_

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/compile/compile.h"

namespace doppio {

inline constexpr char kStrictFlags[] = "-Wall -Wextra -pedantic -Werror";

// A net that is compiled as "model", built by `cc`, and loaded.
class BuiltNet {
 public:
  using Inputs = std::map<std::string, Tensor>;

  BuiltNet(const Workspace& workspace, const NetDef& net,
           const CompileOptions& options,
           const std::string& flags = "-std=c99 -O2 -march=native")
      : code(CompileToFiles(workspace, net, folder_ / "model.c", options)) {
    std::string host = "#include \"model.c\"\nmodel_state state;\n" +
                       Caller("run", code.inputs.size() + code.outputs.size());
    if (options.training)
      host += Caller("train", code.training_inputs.size() + 1) +
              "double* const rate = state.learning_rate;\n";
    const std::string command =
        fmt::format("cc {} {} -shared -fPIC '{}' -o '{}' -lm", flags,
                    kStrictFlags, folder_.Put("host.c", host), folder_ / "so");
    // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe)
    DOPPIO_ENFORCE(std::system(command.c_str()) == 0, "{} failed", command);
    library_ = dlopen((folder_ / "so").c_str(), RTLD_NOW);
    DOPPIO_ENFORCE(library_, "cannot load what {} built", command);
    for (const auto& [name, type] : code.outputs)
      outputs[name] = Tensor::Zeros(type.dtype, type.shape);
    // Nothing may count on zeros.
    std::memset(Find<char>("state"), 0xff, state_size());
    Reset();
  }
  ~BuiltNet() { dlclose(library_); }
  BuiltNet(const BuiltNet&) = delete;
  BuiltNet& operator=(const BuiltNet&) = delete;

  void Reset() { Find<void(void*)>("model_reset")(Find<char>("state")); }
  size_t state_size() const { return Find<size_t()>("model_state_size")(); }
  double& learning_rate() { return **Find<double*>("rate"); }

  // These return what the code means, or "" for 0.
  std::string Run(const Inputs& inputs) {
    std::vector<void*> ports = Addresses(code.inputs, inputs);
    for (const CompiledPort& port : code.outputs)
      ports.push_back(outputs[port.name].raw());
    return Call("run", ports);
  }
  std::string Train(const Inputs& inputs) {
    std::vector<void*> ports = Addresses(code.training_inputs, inputs);
    ports.push_back(&loss);
    return Call("train", ports);
  }
  std::string Call(const std::string& function, std::vector<void*> ports) {
    const int status = Find<int(void**)>("call_" + function)(ports.data());
    return status == 0 ? "" : Find<const char*(int)>("model_error")(status);
  }

  std::vector<float> Floats(const std::string& output) const {
    return outputs.at(output).ToVector<float>();
  }

 private:
  static std::string Caller(const std::string& function, size_t ports) {
    std::string text = fmt::format(
        "int call_{0}(void** p) {{ return model_{0}(&state", function);
    for (size_t i = 0; i < ports; ++i) text += fmt::format(", p[{}]", i);
    return text + "); }\n";
  }

  static std::vector<void*> Addresses(const std::vector<CompiledPort>& ports,
                                      const Inputs& inputs) {
    std::vector<void*> addresses;
    for (const auto& [name, type] : ports) {
      DOPPIO_ENFORCE(inputs.at(name).type() == type, "{} must be {}", name,
                     type.ToString());
      addresses.push_back(const_cast<void*>(inputs.at(name).raw()));
    }
    return addresses;
  }

  template <class T>
  T* Find(const std::string& name) const {
    return reinterpret_cast<T*>(dlsym(library_, name.c_str()));
  }

  TemporaryFolder folder_;
  void* library_ = nullptr;

 public:
  const GeneratedC code;
  std::map<std::string, Tensor> outputs;
  float loss = 0;
};

inline CompiledPort FloatPort(const std::string& name, const Shape& shape) {
  return {name, {DType::kFloat32, shape}};
}

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_COMPILE_BUILT_NET_H_
