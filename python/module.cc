// The module, and the functions that belong to no class.

#include <exception>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/sys/thread_pool.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/inspect/manual.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/operators/files.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

void RaiseError(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_Clear();  // Saving may fail after a KeyboardInterrupt.
    const std::string_view text = error.what();
    const nb::handle error_type(static_cast<PyObject*>(type));
    const nb::object raised = error_type(nb::steal(PyUnicode_DecodeUTF8(
        text.data(), std::ssize(text), "backslashreplace")));
    raised.attr("code") = error.code();
    PyErr_SetObject(error_type.ptr(), raised.ptr());
  }
}

void BindError(nb::module_& m) {
  nb::enum_<ErrorCode>(m, "ErrorCode", "What kind of thing went wrong.")
      .value("INVALID", ErrorCode::kInvalid,
             "Any mistake that has no other code.")
      .value("NOT_FOUND", ErrorCode::kNotFound,
             "No blob, operator or device has that name.")
      .value("FILE", ErrorCode::kFile,
             "The system could not read or write a file.")
      .value("OUT_OF_MEMORY", ErrorCode::kOutOfMemory)
      .value("NOT_FINITE", ErrorCode::kNotFinite,
             "A check met an infinity or a NaN.")
      .value("SINGULAR", ErrorCode::kSingular,
             "A matrix is singular, or not positive definite.")
      .value("OUT_OF_RANGE", ErrorCode::kOutOfRange,
             "An index or a label is out of range.")
      .value("NO_GRADIENT", ErrorCode::kNoGradient,
             "An operator lacks a gradient that is needed.");
  const nb::exception<Error> type(m, "Error", PyExc_RuntimeError);
  type.attr("code") = ErrorCode::kInvalid;
  // The translator that was registered last is tried first.
  nb::register_exception_translator(RaiseError, type.ptr());
}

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
        Borrowed arrays;
        WriteTensors(path, arrays.Views(tensors));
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

nb::typed<nb::dict, nb::str, nb::str> DescribeDevices() {
  try {
    FindDevice("cuda");
  } catch (const Error&) {
    // It is not listed, and asking for it by name says why.
  }
  nb::dict descriptions;
  for (const Device* device : Devices())
    descriptions[device->name.c_str()] = device->description;
  return descriptions;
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
  m.def("describe_devices", DescribeDevices,
        "What each device is. It also looks for GPUs, which starts CUDA.");
  m.def("available_threads", AvailableThreads,
        "How many threads `threads=0` stands for: the least of the cores "
        "allowed, the container's CPU quota and OMP_NUM_THREADS.");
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

Names ShapeItems(const NamedShapes& shapes) {
  Names items;
  for (const auto [key, value] : shapes) {
    const std::string_view name = ToName(key);
    ShapeLike shape;
    DOPPIO_ENFORCE(nb::try_cast(value, shape),
                   "the shape of \"{}\" must be such as (1, 784) or "
                   "\"1x8:int64\", got {}",
                   name, nb::repr(value).c_str());
    Names extents;
    if (const auto* text = std::get_if<std::string>(&shape)) {
      extents = {*text};
    } else {
      for (const std::optional<int64_t> extent : std::get<1>(shape))
        extents.push_back(extent.value_or(-1) == -1 ? "?"
                                                    : std::to_string(*extent));
    }
    items.push_back(fmt::format("{}={}", name, Join(extents, "x")));
  }
  return items;
}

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
  python::BindError(m);
  python::BindNets(m);
  python::BindInspection(m);
  python::BindWorkspace(m);
  python::BindSession(m);
  python::BindTraining(m);
  python::BindPredict(m);
  python::BindFineTuning(m);
  python::BindChecks(m);
  python::BindExport(m);
  python::BindQuantize(m);
  python::BindBenchmark(m);
  python::BindTags(m);
  python::BindCompress(m);
  python::BindCompile(m);
  python::BindOperators(m);
  python::BindSymbols(m);
  python::BindTransforms(m);
  python::BindModels(m);
  python::BindLayers(m);
  python::BindFiles(m);
  python::BindCatalogue(m);
}
