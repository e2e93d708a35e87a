// What the parts of the module doppio._core share.

#ifndef DOPPIO_PYTHON_BINDINGS_H_
#define DOPPIO_PYTHON_BINDINGS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <variant>
#include <vector>

#include "doppio/python/arrays.h"
#include "doppio/workspace/fair_mutex.h"
#include "doppio/workspace/workspace.h"

namespace doppio::python {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;
using NameOrNames = std::variant<std::string, Names>;
using DeviceName = std::optional<std::string>;

inline Names Listed(const NameOrNames& names) {
  const auto* one = std::get_if<std::string>(&names);
  return one ? Names{*one} : std::get<Names>(names);
}

inline const Device* DeviceOrDefault(const DeviceName& name) {
  return name ? &FindDevice(*name) : nullptr;
}

// Work on a workspace gives up the GIL, so a lock must take its place. Nobody
// waits for the one while holding the other. A net that Python may change
// meanwhile is taken by value.
class LockedWorkspace {
 public:
  template <class Body>
  auto Write(const Body& body) {
    const nb::gil_scoped_release released;
    const std::lock_guard alone(mutex_);
    return body(workspace_);
  }
  template <class Body>
  auto Read(const Body& body) const {
    const nb::gil_scoped_release released;
    const std::shared_lock shared(mutex_);
    return body(workspace_);
  }

 private:
  Workspace workspace_;
  mutable FairMutex mutex_;
};

void BindNets(nb::module_& m);
void BindWorkspace(nb::module_& m);
void BindTraining(nb::module_& m);
void BindChecks(nb::module_& m);

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_BINDINGS_H_
