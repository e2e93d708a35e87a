// What the parts of the module doppio._core share.

#ifndef DOPPIO_PYTHON_BINDINGS_H_
#define DOPPIO_PYTHON_BINDINGS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/fair_mutex.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/python/arrays.h"
#include "doppio/python/gil.h"
#include "doppio/workspace/train/batches.h"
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

// In a dict, each file holds one tensor, and its key names the blob.
using Files =
    std::variant<Path, std::vector<Path>, std::map<std::string, Path>>;

inline std::vector<TensorFile> TensorFiles(const Files& given) {
  std::vector<TensorFile> files;
  if (const auto* one = std::get_if<0>(&given)) {
    files.push_back({.path = *one});
  } else if (const auto* paths = std::get_if<1>(&given)) {
    for (const Path& path : *paths) files.push_back({.path = path});
  } else {
    for (const auto& [name, path] : std::get<2>(given))
      files.push_back({name, path});
  }
  return files;
}

using Data =
    std::variant<Path,
                 nb::typed<nb::mapping, nb::str, std::variant<Path, ArrayLike>>,
                 std::vector<Path>>;

Dataset ToDataset(const Data& data);

inline const Device* DeviceOrDefault(const DeviceName& name) {
  return name ? &FindDevice(*name) : nullptr;
}

// The built-in operators and those of plugins.
Registry& Operators(bool with_file_operators);

// Marks an object whose lock this thread holds. Signal handlers and callbacks
// run within a run, so a thread may come to one again.
class Visit {
 public:
  explicit Visit(const void* object)
      : object_(object), outer_(std::exchange(innermost, this)) {}
  ~Visit() { innermost = outer_; }

  static bool Includes(const void* object) {
    for (const Visit* visit = innermost; visit; visit = visit->outer_) {
      if (visit->object_ == object) return true;
    }
    return false;
  }

 private:
  static inline thread_local const Visit* innermost = nullptr;
  const void* object_;
  const Visit* outer_;
};

// Work on a workspace gives up the GIL, so a lock must take its place. Nobody
// waits for that lock while holding the GIL. A net that Python may change
// meanwhile is taken by value.
class LockedWorkspace {
 public:
  explicit LockedWorkspace(bool file_operators)
      : workspace_(Operators(file_operators)) {}

  template <class Body>
  auto Write(const Body& body) {
    return WriteWithCallbacks(
        [&](Workspace& w, ReleasedGil&) { return body(w); });
  }
  // For a body that calls Python, by way of its second argument.
  template <class Body>
  auto WriteWithCallbacks(const Body& body) {
    DOPPIO_ENFORCE(!Visit::Includes(this),
                   "a signal handler or a callback can only read a workspace "
                   "that is in the middle of a run");
    return Locked<std::unique_lock>(
        [&](ReleasedGil& gil) { return body(workspace_, gil); });
  }
  template <class Body>
  auto Read(const Body& body) const {
    return Locked<std::shared_lock>(
        [&](ReleasedGil&) { return body(workspace_); });
  }

 private:
  template <template <class> class Lock, class Body>
  auto Locked(const Body& body) const {
    return WithoutGil([&](ReleasedGil& gil) {
      Lock<FairMutex> lock(mutex_, std::defer_lock);
      if (!Visit::Includes(this)) lock.lock();
      const Visit visit(this);
      const ForkGuard guard;
      return body(gil);
    });
  }

  Workspace workspace_;
  mutable FairMutex mutex_;
};

void BindNets(nb::module_& m);
void BindWorkspace(nb::module_& m);
void BindSession(nb::module_& m);
void BindTraining(nb::module_& m);
void BindExport(nb::module_& m);
void BindPredict(nb::module_& m);
void BindFineTuning(nb::module_& m);
void BindChecks(nb::module_& m);
void BindQuantize(nb::module_& m);

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_BINDINGS_H_
