// The module, and the functions that belong to no class.

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/inspect/manual.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/operators/files.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

void BindFiles(nb::module_& m) {
  m.def(
      "read_tensor", [](const Path& path) { return ToArray(ReadTensor(path)); },
      "path"_a, "Reads a .npy, a text table, or IDX, plain or gzip.");
  m.def(
      "read_tensors",
      [](const Path& path) { return ToArrays(ReadTensors(path)); }, "path"_a,
      "Reads an .npz or a .safetensors.");
  m.def(
      "write_tensors",
      [](const Path& path, const NamedArrayLikes& tensors) {
        WriteTensors(path, ToTensors(tensors));
      },
      "path"_a, "tensors"_a,
      "Writes an .npz or a .safetensors, whole or not at all.");
}

void AddPlugin(const Path& path) {
  const Registry before = DefaultRegistry();
  LoadPlugin(path);
  for (const std::string& name : DefaultRegistry().Names()) {
    const OperatorKind& kind = DefaultRegistry().Get(name);
    if (&kind == before.Find(name)) continue;
    for (const bool files : {false, true}) Operators(files).Replace(kind);
  }
}

void BindCatalogue(nb::module_& m) {
  m.def(
      "devices",
      [] {
        Names names;
        for (const Device* device : Devices()) names.push_back(device->name);
        return names;
      },
      "The devices that work here; 'cuda' only once it has been used.");
  m.def(
      "operators", [] { return DefaultRegistry().Names(); },
      "The types of all operators.");
  m.def(
      "manual",
      [](const std::string& type) {
        return ManualAsText(DefaultRegistry().Get(type));
      },
      "type"_a, "An operator's inputs, outputs and arguments.");
  m.def("load_plugin", AddPlugin, "path"_a,
        "Adds the operators of a shared library. No other thread may be using "
        "Doppio.");
}

}  // namespace

Registry& Operators(bool with_file_operators) {
  static Registry& with = *new Registry(WithFileOperators(DefaultRegistry()));
  static Registry& without = *new Registry(WithoutFileOperators(
      DefaultRegistry(), "use doppio.Workspace(file_operators=True)"));
  return with_file_operators ? with : without;
}

}  // namespace doppio::python

NB_MODULE(_core, m) {
  namespace python = doppio::python;
  // A daemon thread keeps its objects beyond the interpreter's end.
  nanobind::set_leak_warnings(false);
  m.attr("version") = DOPPIO_VERSION;
  const nanobind::exception<doppio::Error> error(m, "Error",
                                                 PyExc_RuntimeError);
  python::BindNets(m);
  python::BindWorkspace(m);
  python::BindTraining(m);
  python::BindChecks(m);
  python::BindFiles(m);
  python::BindCatalogue(m);
}
