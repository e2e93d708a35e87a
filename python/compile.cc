// Compiling a net to plain C.

#include "doppio/workspace/compile/compile.h"

#include <nanobind/stl/string_view.h>

#include "doppio/python/bindings.h"
#include "doppio/workspace/compile/inputs_to_compile.h"
#include "doppio/workspace/train/option_names.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

GeneratedC CompileNet(const LockedWorkspace& workspace, NetDef net,
                      const std::optional<Path>& path, const std::string& name,
                      const NamedShapes& inputs, const NameOrNames& outputs,
                      const std::map<std::string, std::string>& carry,
                      const std::string& llvm_class,
                      const std::optional<std::string>& loss,
                      const std::optional<std::string>& optimizer,
                      std::optional<double> learning_rate,
                      std::optional<double> momentum, double weight_decay,
                      double clip, const NameOrNames& frozen,
                      const NameOrNames& trained) {
  CompileOptions options = {.name = name,
                            .outputs = Listed(outputs),
                            .carry = carry,
                            .llvm_class = llvm_class};
  const TrainingOptions training = {
      .loss = loss.value_or(""),
      .optimizer = OptimizerNamed(optimizer.value_or("adam")),
      .learning_rate = learning_rate,
      .momentum = momentum,
      .weight_decay = weight_decay,
      .clip = clip,
      .frozen = Listed(frozen),
      .trained = Listed(trained)};
  if (loss) options.training = training;
  DOPPIO_ENFORCE(
      loss ||
          !(optimizer || learning_rate || momentum || weight_decay != 0 ||
            clip != 0 || !training.frozen.empty() || !training.trained.empty()),
      "an optimizer and its options are for a training step, which needs "
      "`loss`");
  const Names items = ShapeItems(inputs);
  return workspace.Read([&](const Workspace& w) {
    options.inputs = InputsToCompile(w, net, items, options.training);
    return path ? CompileToFiles(w, net, *path, options)
                : CompileToC(w, net, options);
  });
}

std::string OutlineOfC(const GeneratedC& files) {
  const auto listed = [](const std::vector<CompiledPort>& ports) {
    Names items;
    for (const auto& [name, type] : ports)
      items.push_back(name + " " + type.ToString());
    return Join(items);
  };
  std::string text = fmt::format(
      "C code from ({}) to ({}), with {} bytes of constants and {} bytes of "
      "state.\n",
      listed(files.inputs), listed(files.outputs), files.constant_bytes,
      files.state_bytes);
  if (!files.training_inputs.empty())
    text += fmt::format("It trains on ({}).\n", listed(files.training_inputs));
  if (!files.fixed_inputs.empty())
    text += fmt::format("These inputs are built in: {}.\n",
                        Join(files.fixed_inputs));
  return text;
}

}  // namespace

void BindCompile(nb::module_& m) {
  nb::class_<GeneratedC> files(m, "GeneratedC", "From `compile_to_c`.");
  nb::class_<CompiledPort>(files, "Port", "A parameter of a C function.")
      .def_ro("name", &CompiledPort::name)
      .def_prop_ro(
          "dtype",
          [](const CompiledPort& port) { return Name(port.type.dtype); })
      .def_prop_ro("shape",
                   [](const CompiledPort& port) {
                     return std::vector<int64_t>(port.type.shape.begin(),
                                                 port.type.shape.end());
                   })
      .def("__repr__", [](nb::handle port) {
        return nb::str("Port({0.name!r}, {0.dtype!r}, {0.shape})").format(port);
      });
  files.def_ro("source", &GeneratedC::source)
      .def_ro("header", &GeneratedC::header)
      .def_ro("inputs", &GeneratedC::inputs, "Those of NAME_run, in order.")
      .def_ro("outputs", &GeneratedC::outputs)
      .def_ro("training_inputs", &GeneratedC::training_inputs,
              "Those of NAME_train.")
      .def_ro("fixed_inputs", &GeneratedC::fixed_inputs,
              "The blobs that are built in, though they are no weights.")
      .def_ro("state_bytes", &GeneratedC::state_bytes)
      .def_ro("constant_bytes", &GeneratedC::constant_bytes);
  PrintAs(files, OutlineOfC);
  m.def("compile_to_c", CompileNet, "workspace"_a, "net"_a,
        "path"_a = nb::none(), nb::kw_only(), "name"_a = CompileOptions().name,
        "inputs"_a = nb::dict(), "outputs"_a = nb::tuple(),
        "carry"_a = nb::dict(), "llvm_class"_a = "", "loss"_a = nb::none(),
        "optimizer"_a = nb::none(), "learning_rate"_a = nb::none(),
        "momentum"_a = nb::none(), "weight_decay"_a = 0.0, "clip"_a = 0.0,
        "frozen"_a = nb::tuple(), "trained"_a = nb::tuple(),
        "Compiles a net with its weights to plain C, and returns the text. "
        "With a path that ends in .c it also writes that file and its header. "
        "`inputs` maps names to shapes such as (1, 32) or \"1x8:int64\", and "
        "by default they are the blobs that have been fed. With a `loss` it "
        "adds a training step.");
}

}  // namespace doppio::python
