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
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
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

// Its tensors borrow the arrays.
Dataset ToDataset(const Data& data, Borrowed& arrays);

// Text as for --shape, or extents with None or -1 where one is open.
using ShapeLike =
    std::variant<std::string, std::vector<std::optional<int64_t>>>;
using NamedShapes = nb::typed<nb::dict, nb::str, ShapeLike>;

// In the dict's order, as the items of --shape: "x=?x784", "ids=1x8:int64".
Names ShapeItems(const NamedShapes& shapes);

// ArgumentSpec::kind for all arguments of an operator written in Python.
inline constexpr std::string_view kPythonValue = "a value";

// `kind` is the schema's word for what the operator takes.
Argument ToArgument(const std::string& name, std::string_view kind,
                    nb::handle value);
// Throws unless an operator of that type takes them.
Arguments ToArguments(const std::string& type, const nb::kwargs& keywords);

inline const Device* DeviceOrDefault(const DeviceName& name) {
  return name ? &FindDevice(*name) : nullptr;
}

// The built-in operators, and those of plugins and of Python. These registries
// change only under the GIL, so copying one needs the GIL too.
Registry& Operators(bool with_file_operators);
bool IsWrittenInPython(const std::string& type);

// Marks an object whose lock this thread holds. Signal handlers and callbacks
// run within a run, so a thread may come to one again.
class Visit {
 public:
  explicit Visit(const void* object)
      : object_(object), outer_(std::exchange(innermost, this)) {}
  ~Visit() { innermost = outer_; }

  // In place of an object, for the call of an operator written in Python.
  static constexpr const void* kOperator = nullptr;

  static bool Includes(const void* object) { return Find(innermost, object); }
  // Whether this thread is in an operator that a run on the object has called.
  static bool IsInOperatorOf(const void* object) {
    return Find(Find(innermost, kOperator), object);
  }

 private:
  static const Visit* Find(const Visit* visit, const void* object) {
    while (visit && visit->object_ != object) visit = visit->outer_;
    return visit;
  }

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
      : LockedWorkspace(
            std::make_shared<Workspace>(Operators(file_operators))) {}
  explicit LockedWorkspace(std::shared_ptr<Workspace> workspace)
      : owner_(std::move(workspace)), workspace_(*owner_) {}

  // It stays as it is while other threads define operators.
  Registry CopyOfRegistry() const { return workspace_.registry(); }

  template <class Body>
  auto Write(const Body& body) {
    return WriteWithCallbacks(
        [&](Workspace& w, ReleasedGil&) { return body(w); });
  }
  // For a body that calls Python, by way of its second argument.
  template <class Body>
  auto WriteWithCallbacks(const Body& body) {
    DOPPIO_ENFORCE(!Visit::Includes(this) || Visit::IsInOperatorOf(this),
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
    // The run may hold locks that another would wait for.
    DOPPIO_ENFORCE(!Visit::IsInOperatorOf(this),
                   "an operator cannot use the workspace that is running it; "
                   "give it the blob as an input");
    return WithoutGil([&](ReleasedGil& gil) {
      Lock<FairMutex> lock(mutex_, std::defer_lock);
      if (!Visit::Includes(this)) lock.lock();
      const Visit visit(this);
      const ForkGuard guard;
      return body(gil);
    });
  }

  std::shared_ptr<Workspace> owner_;
  Workspace& workspace_;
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
void BindInspection(nb::module_& m);
void BindBenchmark(nb::module_& m);
void BindTags(nb::module_& m);
void BindCompress(nb::module_& m);
void BindCompile(nb::module_& m);
void BindOperators(nb::module_& m);
void BindSymbols(nb::module_& m);
void BindTransforms(nb::module_& m);
void BindModels(nb::module_& m);
void BindLayers(nb::module_& m);

// What a notebook shows of a net, a drawing and a summary.
inline nb::module_ Notebook() {
  return nb::module_::import_("doppio._notebook");
}

// Gives a class a table or a report as what print, a prompt and a notebook
// show.
template <class T, class Text>
void PrintAs(nb::class_<T>& type, Text text) {
  const auto shown = [text](const T& value) {
    std::string lines = PrintableLines(std::invoke(text, value));
    if (lines.ends_with('\n')) lines.pop_back();
    return lines;
  };
  type.def("__repr__", shown);
}

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_BINDINGS_H_
