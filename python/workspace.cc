// Workspaces, and the ways to run a net in one.

#include <map>
#include <utility>

#include "doppio/proto/defs.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/summary.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/train/checkpoint.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using Self = LockedWorkspace;

struct PreparedNet {
  LockedWorkspace* workspace;
  Net net;
};

struct LockedPredictor {
  const LockedWorkspace* weights;
  Predictor predictor;
};

PreparedNet Prepare(Self& self, const std::variant<OperatorDef, NetDef>& what,
                    const NameOrNames& outputs, const DeviceName& device,
                    int threads, bool optimize) {
  const auto* op = std::get_if<OperatorDef>(&what);
  const NetDef def =
      op ? MakeNet({*op}) : InferenceByDefault(std::get<NetDef>(what));
  const NetOptions options = {Listed(outputs), DeviceOrDefault(device), threads,
                              optimize};
  return {&self,
          self.Write([&](Workspace& w) { return Net(w, def, options); })};
}

void Run(PreparedNet& prepared) {
  prepared.workspace->Write([&](Workspace&) { prepared.net.Run(); });
}

void BindBlobs(nb::class_<Self>& workspace) {
  const auto names = [](const Self& self) {
    return self.Read([](const Workspace& w) { return w.Names(); });
  };
  workspace
      .def(
          "__setitem__",
          [](Self& self, const std::string& name, const ArrayLike& array) {
            Borrowed borrowed(1);
            const Tensor& tensor = borrowed.Add(array);
            self.Write([&](Workspace& w) { w.Feed(name, tensor); });
          },
          "name"_a, "array"_a, "Feeds a copy.")
      .def(
          "__getitem__",
          [](const Self& self, const std::string& name) {
            return ToArray(
                self.Read([&](const Workspace& w) { return w.Fetch(name); }));
          },
          "name"_a, "Fetches a copy.")
      .def(
          "__contains__",
          [](const Self& self, const std::string& name) {
            return self.Read([&](const Workspace& w) { return w.Has(name); });
          },
          "name"_a)
      .def("__iter__",
           [=](const Self& self) -> nb::typed<nb::iterator, nb::str> {
             return nb::iter(nb::cast(names(self)));
           })
      .def(
          "feed_parameters",
          [](Self& self, const NamedArrayLikes& arrays) {
            NamedTensors tensors = ToTensors(arrays);
            self.Write([&](Workspace& w) {
              for (auto& [name, tensor] : tensors)
                w.FeedParameter(name, std::move(tensor));
            });
          },
          "arrays"_a, "Feeds weights, which nets may pack and trainers train.")
      .def(
          "parameters",
          [](const Self& self) { return ToArrays(self.Read(FetchParameters)); },
          "Copies of the weights.")
      .def(
          "seed",
          [](Self& self, int64_t seed) {
            self.Write([&](Workspace& w) { w.Seed(seed); });
          },
          "seed"_a,
          "Starts the random numbers afresh; at first the seed is 0.");
}

void BindFiles(nb::class_<Self>& workspace) {
  workspace
      .def(
          "load",
          [](Self& self, const Path& net, const std::optional<Files>& weights,
             const std::optional<Path>& init, const Files& inputs,
             const NameOrNames& outputs, std::optional<int64_t> seed) {
            const LoadOptions options = {
                .weights = TensorFiles(weights.value_or(std::vector<Path>())),
                .init = init.value_or(""),
                .inputs = TensorFiles(inputs),
                .outputs = Listed(outputs),
                .seed = seed};
            return self.Write(
                [&](Workspace& w) { return LoadModel(w, net, options); });
          },
          "net"_a, "weights"_a = nb::none(), nb::kw_only(),
          "init"_a = nb::none(), "inputs"_a = nb::tuple(),
          "outputs"_a = nb::tuple(), "seed"_a = nb::none(),
          "Returns the net of a .pbtxt, .prototxt, .pb or .onnx, and feeds its "
          "weights and `inputs`. Each is a file, a list of files, or a dict "
          "from a blob to its file. `init` is a net that makes weights, and "
          "may "
          "also be given among them. A file is refused if neither the net nor "
          "`outputs` has a use for it.")
      .def(
          "save_checkpoint",
          [](const Self& self, const Path& path) {
            self.Read([&](const Workspace& w) { SaveCheckpoint(w, path); });
          },
          "path"_a, "Writes the weights and the optimizer's state to an .npz.")
      .def(
          "load_checkpoint",
          [](Self& self, const Path& path) {
            self.Write([&](Workspace& w) { LoadCheckpoint(w, path); });
          },
          "path"_a,
          "Do this before making the Trainer. The file must have the "
          "workspace's parameters, if that has any.");
}

void BindRuns(nb::class_<Self>& workspace) {
  const auto define = [&](const char* name, auto function, auto... extra) {
    workspace.def(name, function, "net"_a, nb::kw_only(),
                  "outputs"_a = nb::tuple(), "device"_a = nb::none(),
                  "threads"_a = 0, "optimize"_a = true, extra...);
  };
  define(
      "run",
      [](Self& self, const std::variant<OperatorDef, NetDef>& what,
         const NameOrNames& outputs, const DeviceName& device, int threads,
         bool optimize) {
        PreparedNet net =
            Prepare(self, what, outputs, device, threads, optimize);
        Run(net);
      },
      "Runs a net or an operator once. It keeps `outputs`, or else the net's, "
      "or else all blobs. 0 threads are all cores. A net with no backward pass "
      "takes an unstated is_test as 1.");
  define("prepare", Prepare, nb::keep_alive<0, 1>(),
         "Takes what `run` takes, for a net that is run again and again.");
  workspace.def(
      "summarize",
      [](const Self& self, NetDef net,
         const std::map<std::string, std::vector<int64_t>>& shapes) {
        NamedTypes types;
        for (const auto& [name, dims] : shapes) types[name].shape = Shape(dims);
        return self.Read(
            [&](const Workspace& w) { return Summarize(net, w, types); });
      },
      "net"_a, "shapes"_a = nb::dict(),
      "Lists a net's layers without running it. `shapes` stand in for float32 "
      "blobs that have not been fed.");
}

void BindSummary(nb::module_& m) {
  using Row = Summary::Row;
  nb::class_<Summary> summary(m, "Summary", "str() gives the table.");
  nb::class_<Row>(summary, "Layer")
      .def_ro("name", &Row::name)
      .def_ro("type", &Row::type)
      .def_prop_ro(
          "shape",
          [](const Row& row) -> std::optional<std::vector<int64_t>> {
            if (!row.shape) return {};
            return std::vector<int64_t>(row.shape->begin(), row.shape->end());
          },
          "None if only a run can tell.")
      .def_ro("parameters", &Row::parameters)
      .def_ro("multiply_adds", &Row::multiply_adds);
  summary.def_ro("layers", &Summary::layers)
      .def_ro("parameters", &Summary::parameters)
      .def_ro("multiply_adds", &Summary::multiply_adds)
      .def_ro("peak_activation_bytes", &Summary::peak_activation_bytes)
      .def("__str__", &Summary::ToString);
}

void BindPredictor(nb::module_& m) {
  nb::class_<LockedPredictor>(
      m, "Predictor",
      "A net's inference form as a function, which threads may call at once.")
      .def(
          "__init__",
          [](LockedPredictor* self, const LockedWorkspace& weights, NetDef net,
             const NameOrNames& inputs, const NameOrNames& outputs,
             const DeviceName& device, int threads) {
            const PredictorOptions options = {Listed(inputs), Listed(outputs),
                                              DeviceOrDefault(device), threads};
            new (self)
                LockedPredictor{&weights, weights.Read([&](const Workspace& w) {
                                  return Predictor(w, net, options);
                                })};
          },
          "workspace"_a, "net"_a, nb::kw_only(), "inputs"_a = nb::tuple(),
          "outputs"_a = nb::tuple(), "device"_a = nb::none(), "threads"_a = 1,
          nb::keep_alive<1, 2>(),
          "It reads the workspace's parameters as they are at each call.")
      .def_prop_ro(
          "inputs",
          [](const LockedPredictor& p) { return p.predictor.inputs(); })
      .def_prop_ro(
          "outputs",
          [](const LockedPredictor& p) { return p.predictor.outputs(); })
      .def(
          "__call__",
          [](const LockedPredictor& self, const nb::args& arrays) {
            Borrowed inputs(arrays.size());
            for (const nb::handle array : arrays) inputs.Add(array);
            std::vector<Array> results;
            for (Tensor& result : self.weights->Read([&](const Workspace&) {
                   return self.predictor.Run(inputs.tensors());
                 })) {
              results.push_back(ToArray(std::move(result)));
            }
            return results;
          },
          "inputs"_a, "From an array for each input to one for each output.");
}

}  // namespace

void BindWorkspace(nb::module_& m) {
  BindSummary(m);
  nb::class_<PreparedNet>(m, "PreparedNet", "From Workspace.prepare.")
      .def("run", Run, "Runs on the blobs as they now are.");
  nb::class_<Self> workspace(m, "Workspace", "Arrays by name.");
  workspace.def(nb::init<bool>(), nb::kw_only(), "file_operators"_a = false,
                "With `file_operators`, its nets may read and replace any "
                "file, by Load and Save.");
  BindBlobs(workspace);
  BindFiles(workspace);
  BindRuns(workspace);
  BindPredictor(m);
}

}  // namespace doppio::python
