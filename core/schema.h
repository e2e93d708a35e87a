#ifndef DOPPIO_CORE_SCHEMA_H_
#define DOPPIO_CORE_SCHEMA_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/dtype.h"

namespace doppio {

// What an input or output is like. Combine them with |.
enum PortFlags : unsigned {
  // May be left out. Such an output is also dropped when nobody reads it.
  kOptional = 1,
  // The last port stands for one or more; with kOptional, for any number.
  kVariadic = 2,
  // No gradient flows through it: indices, labels, masks.
  kNoGradient = 4,
  // An input whose elements are never read, so they need not exist any more.
  // As an output: one that depends on shapes and arguments alone.
  kShapeOnly = 8 | kNoGradient,
  // An input that stays on the host, for Run to read directly.
  kOnHost = 16,
  // An input whose values Prepare reads. New values mean a new Prepare.
  kValue = 32 | kOnHost | kNoGradient,
  // An input taken to be Hermitian, which the checker perturbs as such.
  kHermitian = 64,
  // An optional output that changes what the operator does by being named, and
  // is therefore never dropped.
  kSwitch = 128 | kOptional,
};

// How an output combines the terms along an axis of the inputs that it lacks.
// Sharded training needs it to join the results of the ranks' rows.
struct Aggregation {
  enum Kind { kOther, kSum, kMean };
  Kind kind = kOther;
  // For a mean: the input that weights its terms, if that is given.
  std::optional<int> weights = {};
};

struct Port {
  std::string name;
  std::string doc;
  unsigned flags = 0;
  // Of an output, given the operator with its arguments. May be empty.
  std::function<Aggregation(const void* op)> aggregation = {};

  bool Is(unsigned wanted) const { return (flags & wanted) == wanted; }
};

// An argument that an operator takes.
struct ArgumentSpec {
  std::string name;
  std::string doc;
  std::string kind;           // "an integer", "a list of numbers", ...
  std::string default_value;  // Empty if there is none.
  bool required = false;
  std::vector<std::string> choices;
  // Stores the value in the member that lies `offset` bytes into the operator.
  void (*read)(const ArgumentSpec&, const Argument&, void* member) = nullptr;
  int64_t offset = 0;
};

// An operator's interface and manual, which its Describe method fills in.
class Schema {
 public:
  Schema& Doc(std::string_view text);
  Schema& Input(std::string_view name, std::string_view doc = "",
                unsigned flags = 0);
  Schema& Output(std::string_view name, std::string_view doc = "",
                 unsigned flags = 0);

  // Binds an argument to a member of the operator, whose initial value is the
  // default. A member is a bool, int64_t, double, std::string or DType; a
  // std::vector of int64_t, double or std::string; a std::optional of those; an
  // Argument of any kind in a std::optional; or a shared pointer to a const
  // Tensor or NetDef.
  template <class T>
  Schema& Arg(std::string_view name, T* member, std::string_view doc);
  // A string that picks an enumerator by its position among `choices`.
  template <class Enum>
  Schema& Arg(std::string_view name, Enum* member,
              std::initializer_list<std::string_view> choices,
              std::string_view doc) {
    static_assert(std::is_same_v<std::underlying_type_t<Enum>, int>);
    return Choice(name, member, choices, doc);
  }
  // The argument declared last has no default.
  Schema& Required();

  // The output declared last is a sum or a mean over any axis that it loses.
  Schema& Aggregates(Aggregation::Kind kind);
  // The same, where a method tells it from the arguments.
  template <class Op>
  Schema& Aggregates(Aggregation (Op::*method)() const) {
    outputs.back().aggregation = [method](const void* op) {
      return (static_cast<const Op*>(op)->*method)();
    };
    return *this;
  }

  // It serves the backward pass of `forward`, and the checker tries it on what
  // that operator's examples feed it. It needs no doc, examples or reference.
  Schema& GradientOf(std::string_view forward);
  // Why a float operator has no gradient. Asking for one fails with this.
  Schema& NoGradient(std::string_view reason);
  // It does more than write its outputs, so it runs even if nobody reads them.
  Schema& HasEffects();
  // Run touches tensors only through kernels, so it can run on any device.
  // Other operators run on the host.
  Schema& OnDevice();

  // The port of the i-th input or output, of which a variadic one has many.
  const Port& input(size_t i) const;
  const Port& output(size_t i) const;
  const ArgumentSpec* FindArg(std::string_view name) const;

  std::string name;
  std::string doc;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ArgumentSpec> args;
  std::string gradient_of;
  std::string no_gradient_reason;
  bool has_effects = false;
  bool on_device = false;

 private:
  friend class Registry;

  Schema& Choice(std::string_view name, const void* member,
                 std::initializer_list<std::string_view> choices,
                 std::string_view doc);
  ArgumentSpec& AddArg(std::string_view name, const void* member,
                       std::string_view doc);

  // The operator that is being described.
  const char* object_ = nullptr;
  size_t object_size_ = 0;
};

// Arguments that cannot change a result, which every operator accepts.
const std::vector<std::string>& HintArguments();

}  // namespace doppio

#endif  // DOPPIO_CORE_SCHEMA_H_
