// Sessions.

#include "doppio/workspace/session.h"

#include <nanobind/stl/string_view.h>

#include <string_view>
#include <utility>

#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/load.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using Carry = std::map<std::string, std::string>;

// Threads take turns with it.
class LockedSession {
 public:
  // `workspace` is a LockedWorkspace, with the session's weights.
  LockedSession(nb::object workspace, Session session)
      : workspace_(std::move(workspace)),
        weights_(nb::cast<const LockedWorkspace&>(workspace_)),
        session_(std::move(session)) {
    for (const Session::Port& output : session_.outputs())
      output_names_.push_back(nb::cast(output.name));
  }
  LockedSession(const LockedSession& other)
      : LockedSession(other.workspace_,
                      other.Use([](const Session& own) { return own; })) {}

  // Its lists never change, so they need no turn.
  const Session& ports() const { return session_; }

  template <class Body>
  std::invoke_result_t<Body, Session&> Use(const Body& body) const {
    DOPPIO_ENFORCE(!Visit::Includes(this),
                   "a signal handler cannot use a session that is in the "
                   "middle of a call");
    return weights_.Read([&](const Workspace&) {
      std::unique_lock lock(mutex_, std::defer_lock);
      {
        const ForkGuard::Pause pause;  // The holder may be waiting for a fork.
        lock.lock();
      }
      const Visit visit(this);
      return body(session_);
    });
  }

  NamedArrays Run(const NamedArrayLikes& arrays) const {
    // A copy, since another thread may change the mapping and free its names.
    const auto own = nb::steal<nb::dict>(PyDict_New());
    if (PyDict_Update(own.ptr(), arrays.ptr()) != 0) nb::raise_python_error();
    Borrowed borrowed(own.size());
    std::vector<Session::Input> inputs;
    inputs.reserve(own.size());
    for (const auto& entry : own) {
      const std::string_view name = ToName(entry.first);
      inputs.push_back({name, InContext(name, [&]() -> const Tensor& {
                          return borrowed.Add(entry.second);
                        })});
    }
    std::vector<Tensor> outputs = Use([&](Session& session) {
      session.Run(inputs);
      return session.TakeOutputs();
    });
    NamedArrays results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results[output_names_[i]] = ToArray(std::move(outputs[i]));
    return results;
  }

 private:
  nb::object workspace_;
  const LockedWorkspace& weights_;
  mutable Session session_;
  mutable FairMutex mutex_;
  std::vector<nb::object> output_names_;
};

void MakeSession(LockedSession* self, const LockedWorkspace& weights,
                 NetDef net, const Carry& carry, const NameOrNames& outputs,
                 const DeviceName& device, int threads) {
  const SessionOptions options = {carry, Listed(outputs),
                                  DeviceOrDefault(device), threads};
  new (self)
      LockedSession(nb::find(weights), weights.Read([&](const Workspace& w) {
        return Session(w, net, options);
      }));
}

void LoadSession(LockedSession* self, const Path& path,
                 const std::optional<Files>& weights, const Carry& carry,
                 const NameOrNames& outputs, const DeviceName& device,
                 int threads) {
  const LoadOptions options = {
      .weights = TensorFiles(weights.value_or(std::vector<Path>())),
      .threads = threads};
  const nb::object owner = nb::type<LockedWorkspace>()();
  auto& workspace = nb::cast<LockedWorkspace&>(owner);
  MakeSession(self, workspace, workspace.Write([&](Workspace& w) {
    return LoadModel(w, path, options);
  }),
              carry, outputs, device, threads);
}

void BindPort(nb::handle session) {
  using Port = Session::Port;
  using Extents = std::vector<std::optional<int64_t>>;
  nb::class_<Port>(session, "Port",
                   "An input or an output, as the net declares it.")
      .def_ro("name", &Port::name)
      .def_prop_ro(
          "dtype",
          [](const Port& port) -> std::optional<std::string_view> {
            if (!port.dtype) return {};
            return Name(*port.dtype);
          },
          "Such as 'float32'; None if it is not declared.")
      .def_prop_ro(
          "shape",
          [](const Port& port) -> std::optional<Extents> {
            if (!port.shape) return {};
            Extents extents(port.shape->begin(), port.shape->end());
            std::ranges::replace(extents, Port::kOpen, std::nullopt);
            return extents;
          },
          "With None for an open extent; None if it is not declared.")
      .def("__repr__", [](nb::handle port) {
        return nb::str("Port({0.name!r}, {0.dtype!r}, {0.shape})").format(port);
      });
}

}  // namespace

void BindSession(nb::module_& m) {
  using Self = LockedSession;
  nb::class_<Self> session(
      m, "Session",
      "A net's inference form, with state that is kept from call to call.");
  BindPort(session);
  const auto define = [&](auto function, auto first, auto second,
                          const char* doc) {
    session.def("__init__", function, first, second, nb::kw_only(),
                "carry"_a = nb::dict(), "outputs"_a = nb::tuple(),
                "device"_a = nb::none(), "threads"_a = 1, doc);
  };
  define(LoadSession, "net"_a, "weights"_a = nb::none(),
         "Takes the files that Workspace.load takes. `carry` maps an input to "
         "the output that it takes in the next call.");
  define(MakeSession, "workspace"_a, "net"_a,
         "It reads the workspace's parameters as they are at each call.");
  const auto copy = [](const Self& self) { return new Self(self); };
  session
      .def_prop_ro(
          "inputs", [](const Self& self) { return self.ports().inputs(); },
          "What each call must be fed.")
      .def_prop_ro("outputs",
                   [](const Self& self) { return self.ports().outputs(); })
      .def_prop_ro(
          "states", [](const Self& self) { return self.ports().states(); },
          "The inputs that are carried.")
      .def("run", &Self::Run, "inputs"_a,
           "Returns new arrays for the outputs. A carried input that is fed "
           "replaces the state. If it raises, the state is as it was.")
      .def(
          "get_state",
          [](const Self& self, const std::string& name) {
            return ToArray(
                self.Use([&](const Session& own) { return own.State(name); }));
          },
          "name"_a, "A copy of what a carried input will get in the next call.")
      .def(
          "set_state",
          [](const Self& self, const std::string& name,
             const ArrayLike& array) {
            Borrowed borrowed(1);
            const Tensor& tensor = borrowed.Add(array);
            self.Use([&](Session& own) { own.SetState(name, tensor); });
          },
          "name"_a, "array"_a)
      .def(
          "reset",
          [](const Self& self) { self.Use([](Session& own) { own.Reset(); }); },
          "Returns to the state of a new session.")
      .def("copy", copy, "It shares the weights, and has its own state.")
      .def("__copy__", copy)
      .def(
          "__deepcopy__",
          [=](const Self& self, nb::handle /*memo*/) { return copy(self); },
          "memo"_a);
}

}  // namespace doppio::python
