// Models, and the functions that run them. The package adds training, files and
// nested arguments.

#include <nanobind/stl/tuple.h>

#include "doppio/python/symbols.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using OpenShape = std::vector<std::optional<int64_t>>;

// A model whose workspace Python may use as any other.
struct SharedModel {
  explicit SharedModel(layers::Model given) : model(std::move(given)) {
    const auto handle = std::make_shared<layers::Model>(model.Share());
    workspace = nb::cast(new LockedWorkspace(std::shared_ptr<Workspace>(
                             handle, &handle->workspace())),
                         nb::rv_policy::take_ownership);
  }
  LockedWorkspace& locked() const {
    return nb::cast<LockedWorkspace&>(workspace);
  }

  layers::Model model;
  nb::typed<nb::object, LockedWorkspace> workspace;
};

// Arrays of a lesser kind, or another width, are converted to the declared
// type.
Tensor InDeclaredType(Tensor given, DType declared) {
  const DType own = given.dtype();
  const bool loses_kind = (IsComplex(own) && !IsComplex(declared)) ||
                          (IsFloat(own) && !IsFloat(declared));
  if (own == declared || loses_kind) return given;
  Tensor converted = given.Cast(declared);
  DOPPIO_ENFORCE(IsFloat(declared) || converted.Cast(DType::kFloat64) ==
                                          given.Cast(DType::kFloat64),
                 "an element of this {} array does not fit {}", own, declared);
  return converted;
}

class LockedFunction {
 public:
  // `model` is a SharedModel.
  LockedFunction(nb::object model, math::Function function)
      : model_(std::move(model)),
        weights_(nb::cast<SharedModel&>(model_).locked()),
        function_(std::move(function)),
        has_state_(!function_.model().carry().empty()) {
    for (const std::string& name : function_.inputs())
      dtypes_.push_back(function_.model().Find(name).dtype());
  }

  nb::typed<nb::object, SharedModel> model() const { return model_; }
  const math::Function& function() const { return function_; }

  nb::typed<nb::list, Array> Call(const std::vector<ArrayLike>& arrays) {
    Borrowed borrowed;
    std::vector<Tensor> inputs;
    for (const ArrayLike& array : arrays) {
      const size_t i = inputs.size();
      inputs.push_back(i >= dtypes_.size()
                           ? Tensor()
                           : InContext(function_.inputs()[i], [&] {
                               return InDeclaredType(borrowed.View(array),
                                                     dtypes_[i]);
                             }));
    }
    const auto run = [&](const Workspace&) { return function_.Run(inputs); };
    nb::list results;
    // Calls that carry a state take turns.
    for (Tensor& result : has_state_ ? weights_.Write(run) : weights_.Read(run))
      results.append(ToArray(std::move(result)));
    return results;
  }
  void Save(const Path& folder) const {
    weights_.Read([&](const Workspace&) { function_.Save(folder); });
  }
  void Reset() {
    weights_.Write([&](Workspace&) { function_.Reset(); });
  }

 private:
  nb::object model_;
  LockedWorkspace& weights_;
  math::Function function_;
  bool has_state_;
  std::vector<DType> dtypes_;
};

// `outputs` is a list that `body` fills with the names of its results.
void TraceFunction(
    LockedFunction* self, const Callable& body,
    const std::vector<std::tuple<std::string, OpenShape, DTypeLike, bool>>&
        inputs,
    const nb::list& outputs, const DeviceName& device, int threads,
    int64_t seed) {
  std::vector<math::InputSpec> specs;
  for (const auto& [name, shape, dtype, is_number] : inputs)
    specs.push_back({name, ToExtents(shape), ToDType(dtype), is_number});
  math::FunctionOptions options = {{}, DeviceOrDefault(device), threads, seed};
  math::Function function(
      [&](const Symbols& arguments) {
        const Symbols results = ToBody(body)(arguments);
        options.outputs = nb::cast<Names>(outputs);
        return results;
      },
      specs, options);
  nb::object model = nb::cast(SharedModel(function.model().Share()));
  new (self) LockedFunction(std::move(model), std::move(function));
}

void BindModel(nb::module_& m) {
  using Self = SharedModel;
  nb::class_<Self>(m, "Model")
      .def("__init__",
           [](Self* self, int64_t seed, const DTypeLike& dtype) {
             new (self) Self(layers::Model(seed, ToDType(dtype)));
           })
      .def("__init__",
           [](Self* self, const Path& folder) {
             new (self) Self(layers::Model::Load(folder));
           })
      .def(
          "input",
          [](Self& self, const std::string& name, const OpenShape& shape,
             const DTypeLike& dtype) {
            return self.model.Input(
                {name, ToExtents(shape),
                 dtype.is_none() ? self.model.dtype() : ToDType(dtype)});
          },
          "name"_a, "shape"_a, "dtype"_a = nb::none(),
          "An input, by default of the model's type. None is an open extent, "
          "such as the batch's.")
      .def(
          "parameter",
          [](Self& self, const std::string& name, const ArrayLike& value) {
            return self.model.Parameter(
                name, InDeclaredType(ToTensor(value), self.model.dtype()));
          },
          "name"_a, "value"_a,
          "Weights that start as `value`. Real ones take the model's type.")
      .def(
          "constant",
          [](Self& self, const std::string& name, const ArrayLike& value) {
            return self.model.Constant(name, ToTensor(value));
          },
          "name"_a, "value"_a,
          "An array that is saved with the weights, but not trained.")
      .def(
          "state",
          [](Self& self, const std::string& name, const ArrayLike& first,
             const std::optional<OpenShape>& shape) {
            return self.model.State(
                name, ToTensor(first),
                shape ? std::optional(ToExtents(*shape)) : std::nullopt);
          },
          "name"_a, "first"_a, "shape"_a = nb::none(),
          "A value that the model's functions carry from call to call. Give a "
          "`shape` with None for an extent that changes.")
      .def(
          "update",
          [](Self& self, const Symbol& state, const Any& next) {
            self.model.Update(state, ToSymbol(next));
          },
          "state"_a, "next"_a, FromPython(),
          "Says what a state is in the next call.")
      .def(
          "output",
          [](Self& self, const std::string& name, const Any& value) {
            self.model.Output(name, ToSymbol(value));
          },
          "name"_a, "value"_a, FromPython(),
          "Names a value, and makes it one of the model's outputs.")
      .def(
          "__getitem__",
          [](const Self& self, const std::string& name) {
            return self.model.Find(name);
          },
          "name"_a, "An input, an output or a weight as a symbol.")
      .def(
          "conform",
          [](const Self& self, const std::string& name,
             const ArrayLike& array) -> ArrayLike {
            const Symbol input = self.model.Find(name);
            Borrowed borrowed;
            Tensor tensor = InDeclaredType(borrowed.View(array), input.dtype());
            input.EnforceAdmits(name, tensor.type());
            return tensor.owns_elements()
                       ? nb::borrow<ArrayLike>(ToArray(std::move(tensor)))
                       : array;
          },
          "name"_a, "array"_a,
          "The array in the type of that input, whose shape it must have.")
      .def(
          "name_of",
          [](const Self& self, const Symbol& symbol) {
            return self.model.NameOf(symbol);
          },
          "symbol"_a, "The blob of a symbol, which must be this model's.")
      .def_prop_ro("inputs",
                   [](const Self& self) { return self.model.inputs(); })
      .def_prop_ro("outputs",
                   [](const Self& self) { return self.model.outputs(); })
      .def_prop_ro(
          "carry", [](const Self& self) { return self.model.carry(); },
          "From each state to the output that it becomes.")
      .def_ro("workspace", &Self::workspace, "It holds the weights.")
      .def_prop_ro(
          "net", [](const Self& self) { return self.model.net(); },
          "The training form.")
      .def_prop_ro(
          "init_net", [](const Self& self) { return self.model.init_net(); },
          "What makes fresh weights for the layers.")
      .def(
          "training_net",
          [](const Self& self, const NameOrNames& outputs) {
            return self.model.TrainingNet(Listed(outputs));
          },
          "outputs"_a, "The training form, with only what these blobs need.")
      .def(
          "inference_net",
          [](const Self& self, const NameOrNames& outputs) {
            return self.model.InferenceNet(Listed(outputs));
          },
          "outputs"_a = nb::tuple(),
          "The same for inference, by default with all outputs.")
      .def(
          "summary",
          [](const Self& self) {
            return self.locked().Read(
                [&](const Workspace&) { return self.model.Summarize(); });
          },
          "The table of layers, with 1 for each open extent.")
      .def(
          "save",
          [](const Self& self, const Path& folder) {
            self.locked().Read(
                [&](const Workspace&) { self.model.Save(folder); });
          },
          "folder"_a, "Writes the nets and the weights into a folder.");
}

}  // namespace

void BindModels(nb::module_& m) {
  BindModel(m);
  using Self = LockedFunction;
  nb::class_<Self>(m, "Function")
      .def("__init__", TraceFunction, "body"_a, "inputs"_a, "outputs"_a,
           "device"_a.none(), "threads"_a, "seed"_a, FromPython())
      .def(
          "__init__",
          [](Self* self, const SharedModel& model, const Names& outputs,
             const DeviceName& device, int threads) {
            const math::FunctionOptions options = {
                outputs, DeviceOrDefault(device), threads};
            new (self) Self(nb::find(model),
                            model.locked().Read([&](const Workspace&) {
                              return math::Function(model.model, options);
                            }));
          },
          "model"_a, "outputs"_a, "device"_a.none(), "threads"_a)
      .def_static(
          "load",
          [](const Path& folder, const DeviceName& device, int threads) {
            math::Function function = math::Function::Load(
                folder, {{}, DeviceOrDefault(device), threads});
            nb::object model = nb::cast(SharedModel(function.model().Share()));
            return new Self(std::move(model), std::move(function));
          },
          "folder"_a, "device"_a.none(), "threads"_a)
      .def("save", &Self::Save)
      .def("__call__", &Self::Call)
      .def("reset", &Self::Reset)
      .def_prop_ro("model", &Self::model)
      .def_prop_ro("net",
                   [](const Self& self) { return self.function().net(); })
      .def_prop_ro("inputs",
                   [](const Self& self) { return self.function().inputs(); })
      .def_prop_ro("outputs",
                   [](const Self& self) { return self.function().outputs(); });
}

}  // namespace doppio::python
