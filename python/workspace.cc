// Workspaces, and the ways to run a net in one.

#include <string_view>
#include <utility>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/python/bindings.h"
#include "doppio/python/lent_inputs.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/inspect/summary.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/plan.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/run_operator.h"
#include "doppio/workspace/train/checkpoint.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using Self = LockedWorkspace;

struct PreparedNet {
  LockedWorkspace* workspace;
  Net net;
  LentInputs::Kept kept;
};

struct LockedPredictor {
  const LockedWorkspace* weights;
  Predictor predictor;
};

using Runnable = std::variant<OperatorDef, NetDef>;

NetDef ToNet(const Runnable& what) {
  const auto* op = std::get_if<OperatorDef>(&what);
  return op ? MakeNet({*op}) : InferenceByDefault(std::get<NetDef>(what));
}

PreparedNet Prepare(Self& self, const Runnable& what,
                    const NameOrNames& outputs, const DeviceName& device,
                    int threads, bool optimize) {
  const NetDef def = ToNet(what);
  const NetOptions options = {Listed(outputs), DeviceOrDefault(device), threads,
                              optimize};
  return {&self, self.Write([&](Workspace& w) { return Net(w, def, options); }),
          LentInputs::Kept(def, options.outputs)};
}

void RunPrepared(PreparedNet& prepared,
                 const std::optional<NamedArrayLikes>& inputs) {
  Borrowed arrays;
  NamedTensors tensors = inputs ? arrays.Views(*inputs) : NamedTensors();
  prepared.workspace->Write([&](Workspace& w) {
    const LentInputs lent(w, std::move(tensors), prepared.kept);
    prepared.net.Run();
  });
}

void RunOnce(Self& self, const Runnable& what,
             const std::optional<NamedArrayLikes>& inputs,
             const NameOrNames& outputs, const DeviceName& device, int threads,
             bool optimize) {
  const NetDef def = ToNet(what);
  const NetOptions options = {Listed(outputs), DeviceOrDefault(device), threads,
                              optimize};
  Borrowed arrays;
  NamedTensors tensors = inputs ? arrays.Views(*inputs) : NamedTensors();
  self.Write([&](Workspace& w) {
    const LentInputs lent(w, std::move(tensors),
                          LentInputs::Kept(def, options.outputs));
    w.Run(def, options);
  });
}

Tensor Pop(Workspace& workspace, const std::string& name) {
  DOPPIO_ENFORCE(!workspace.GetBlob(name).is_parameter(),
                 "\"{}\" is a weight, which nets may hold in packed form; "
                 "fetch a copy of it",
                 name);
  const Tensor& held = workspace.Get(name);
  Blob& blob = workspace.MutableBlob(name);
  Tensor tensor = held.owns_elements() && &held.memory() == &HostMemory()
                      ? std::move(blob.mutable_tensor())
                      : held.To(HostMemory());
  blob.Clear();
  return tensor;
}

LoadOptions ToLoadOptions(const std::optional<Files>& weights,
                          const std::optional<Path>& init, const Files& inputs,
                          const NameOrNames& outputs,
                          std::optional<int64_t> seed) {
  return {.weights = TensorFiles(weights.value_or(std::vector<Path>())),
          .init = init.value_or(""),
          .inputs = TensorFiles(inputs),
          .outputs = Listed(outputs),
          .seed = seed};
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
          "pop",
          [](Self& self, const std::string& name) {
            return ToArray(
                self.Write([&](Workspace& w) { return Pop(w, name); }));
          },
          "name"_a,
          "Removes a blob, and hands its memory to the array that it returns.")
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
            const LoadOptions options =
                ToLoadOptions(weights, init, inputs, outputs, seed);
            return self.Write(
                [&](Workspace& w) { return LoadModel(w, net, options); });
          },
          "net"_a, "weights"_a = nb::none(), nb::kw_only(),
          "init"_a = nb::none(), "inputs"_a = nb::tuple(),
          "outputs"_a = nb::tuple(), "seed"_a = nb::none(),
          "Returns the net of a .pbtxt, .prototxt, .pb or .onnx, and feeds its "
          "weights and `inputs`. Each is a file, a list of files, or a dict "
          "from a blob to its file. `init` is a net that makes weights, and "
          "may also be given among them. A file is refused if neither the net "
          "nor "
          "`outputs` has a use for it.")
      .def(
          "load_bytes",
          [](Self& self, const nb::bytes& net, const nb::bytes& weights) {
            const std::string_view net_text(net.c_str(), net.size()),
                weights_text(weights.c_str(), weights.size());
            return self.Write([&](Workspace& w) {
              return LoadModelFromBytes(w, net_text, weights_text);
            });
          },
          "net"_a, "weights"_a = nb::bytes(""),
          "As `load`, for the contents of a model's file and of its weights'.")
      .def(
          "run_plan",
          [](Self& self, const Path& path, const std::optional<Files>& weights,
             const std::optional<Path>& init, const Files& inputs,
             std::optional<int64_t> seed, const DeviceName& device,
             int threads) {
            const LoadOptions options =
                ToLoadOptions(weights, init, inputs, Names(), seed);
            self.Write([&](Workspace& w) {
              RunPlan(w, InferenceByDefault(LoadPlan(w, path, options)),
                      {{}, DeviceOrDefault(device), threads});
            });
          },
          "plan"_a, "weights"_a = nb::none(), nb::kw_only(),
          "init"_a = nb::none(), "inputs"_a = nb::tuple(),
          "seed"_a = nb::none(), "device"_a = nb::none(), "threads"_a = 0,
          "Runs the file of a Caffe2 plan. The other files are as for `load`.")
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
  workspace
      .def("run", RunOnce, "net"_a, "inputs"_a = nb::none(), nb::kw_only(),
           "outputs"_a = nb::tuple(), "device"_a = nb::none(), "threads"_a = 0,
           "optimize"_a = true,
           "Runs a net or an operator once. `inputs` are blobs for this run "
           "alone, which it reads without a copy. It keeps `outputs`, or else "
           "the net's, or else all blobs. 0 threads are all cores. A net with "
           "no backward pass takes an unstated is_test as 1.")
      .def("prepare", Prepare, "net"_a, nb::kw_only(),
           "outputs"_a = nb::tuple(), "device"_a = nb::none(), "threads"_a = 0,
           "optimize"_a = true, nb::keep_alive<0, 1>(),
           "Takes the options of `run`, for a net that is run again and again. "
           "What it reads must have been fed, or be among `net.inputs`.")
      .def(
          "summarize",
          [](const Self& self, NetDef net, const NamedShapes& shapes,
             const DeviceName& device) {
            const NamedTypes types =
                inspect::ParseTypes(ShapeItems(shapes), net);
            return self.Read([&](const Workspace& w) {
              return Summarize(net, w, types, DeviceOrDefault(device));
            });
          },
          "net"_a, "shapes"_a = nb::dict(), nb::kw_only(),
          "device"_a = nb::none(),
          "Lists a net's layers without running it. `shapes` stand in for "
          "blobs that have not been fed, as (1, 784) or \"1x8:int64\". With a "
          "device it shows which layers would run there.");
}

void BindRunOperator(nb::module_& m) {
  m.def(
      "run_operator",
      [](const std::string& type, const nb::args& inputs,
         const NameOrNames& outputs, int64_t seed, const DeviceName& device,
         int threads, const nb::kwargs& keywords) {
        const Arguments args = ToArguments(type, keywords);
        const Registry& registry = Operators(false);
        const Schema& schema = registry.Get(type).schema;
        Borrowed arrays;
        NamedTensors tensors;
        for (const nb::handle input : inputs) {
          tensors.emplace_back(
              schema.inputs.empty() ? "" : schema.input(tensors.size()).name,
              arrays.View(input));
        }
        return ToArrays(WithoutGil([&](ReleasedGil&) {
          return RunOperator(
              type, {args.begin(), args.end()}, std::move(tensors),
              {Listed(outputs), DeviceOrDefault(device), threads}, seed,
              registry);
        }));
      },
      "type"_a, "inputs"_a, "outputs"_a = nb::tuple(), "seed"_a = 0,
      "device"_a = nb::none(), "threads"_a = 0, "arguments"_a,
      "Runs one operator on arrays, and returns its outputs by the names in "
      "its manual. `outputs` picks among those.");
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
  nb::class_<PreparedNet>(m, "PreparedNet", "From Workspace.prepare.")
      .def("run", RunPrepared, "inputs"_a = nb::none(),
           "Runs on the blobs as they now are, and on `inputs` as for "
           "Workspace.run.");
  nb::class_<Self> workspace(m, "Workspace", "Arrays by name.");
  workspace.def(nb::init<bool>(), nb::kw_only(), "file_operators"_a = false,
                "With `file_operators`, its nets may read and replace any "
                "file, by Load and Save.");
  BindBlobs(workspace);
  BindFiles(workspace);
  BindRuns(workspace);
  BindPredictor(m);
  BindRunOperator(m);
}

}  // namespace doppio::python
