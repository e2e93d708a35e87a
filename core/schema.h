#ifndef DOPPIO_CORE_SCHEMA_H_
#define DOPPIO_CORE_SCHEMA_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/dtype.h"
#include "doppio/core/export.h"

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
  // Images [N, C, ...], whose channels the operator's LayoutRule moves last.
  kImages = 256,
  // An input that a training step averages into, and that no optimizer trains.
  kRunningStatistic = 512,
  // An input that takes the narrow types (core/dtype.h) as they are. Others get
  // them widened, and so does a variadic port where one meets another type.
  kNarrow = 1024,
};

// How an output combines the terms along an axis of the inputs that it lacks.
// Sharded training needs it to join the results of the ranks' rows.
struct Aggregation {
  enum Kind { kOther, kSum, kMean };
  Kind kind = kOther;
  // For a mean: the input that weights its terms, if that is given.
  std::optional<int> weights = {};
};

// Another operator that does the same work, on the same ports.
struct Equivalent {
  std::string type;  // Empty for the operator's own.
  Arguments args;
};

// Given the arguments as written and the rank of each input, gives an
// equivalent operator, or none if there is none for these.
template <class Op>
using EquivalenceRule = std::optional<Equivalent> (Op::*)(
    const Arguments& args, std::span<const int> ranks) const;
using AnyEquivalenceRule = std::function<std::optional<Equivalent>(
    const void* op, const Arguments& args, std::span<const int> ranks)>;

// How an operator takes its kImages ports with their channels last. Inputs of a
// lower rank than the others are moved as broadcasting would see them. If it
// has an argument `order` that is "NHWC", they are last already.
struct LayoutRule {
  enum Speed {
    kSameSpeed,  // So it follows the layout of its inputs.
    kFaster,     // So it is worth transposing them.
  };

  // Where an axis of images of this rank goes. It may count from the end.
  static int64_t MovedAxis(int64_t axis, int rank) {
    if (axis < 0) axis += rank;
    return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
  }

  AnyEquivalenceRule channels_last;  // Empty if it cannot.
  Speed speed = kSameSpeed;
};

// What an operator applies to its first output before writing it:
//   activation((result + bias) * scale + shift + residual).
// These are the numbers of optional inputs, or -1. The residual has the
// output's shape, and the others are vectors along its last axis. The argument
// `activation`, if it has one, is "none" or a function of Formula.
struct EpiloguePorts {
  int bias = -1, scale = -1, shift = -1, residual = -1;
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
  std::string kind;  // "an integer", "a list of numbers", ...
  std::optional<Argument> default_value;
  bool required = false;
  std::vector<std::string> choices;
  // Stores the value in the member that lies `offset` bytes into the operator.
  void (*read)(const ArgumentSpec&, const Argument&, void* member) = nullptr;
  int64_t offset = 0;
};

// An operator's interface and manual, which its Describe method fills in.
class DOPPIO_EXPORT Schema {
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
  DOPPIO_EXPORT Schema& Arg(std::string_view name, T* member,
                            std::string_view doc);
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
  // Run is for the host, and an accelerator runs the operators of its Expand.
  Schema& ExpandsOnDevice();

  // The rest are traits, by which passes know what they may do with it.

  // Its first output is the elements of its first input, in any shape.
  Schema& Reshapes();
  // Two inputs may change places.
  Schema& Commutes();
  // It is Y = scale[c] X + shift[c], of the inputs X, scale and shift, where
  // the argument `order` tells the axis of the channels c.
  Schema& ScalesChannels();
  // The operators that follow it may move into it.
  Schema& HasEpilogue(const EpiloguePorts& ports = {});
  // `rule` gives an operator with more of an epilogue.
  template <class Op>
  Schema& FusesAs(EquivalenceRule<Op> rule) {
    fused_form = Erased(rule);
    return *this;
  }
  // It takes images with their channels last if `order` is "NHWC".
  Schema& ChannelsLast(LayoutRule::Speed speed);
  // The same, where `rule` gives the operator that takes them so.
  template <class Op>
  Schema& ChannelsLast(LayoutRule::Speed speed, EquivalenceRule<Op> rule) {
    layout = {Erased(rule), speed};
    return *this;
  }
  // `rule` gives the operator that works on many first inputs at once, stacked
  // along a new first axis, and stacks their outputs. Its ranks are those for
  // one of them. With it, the work on a Scan's rows is done before the loop.
  template <class Op>
  Schema& StacksAs(EquivalenceRule<Op> rule) {
    stacked_form = Erased(rule);
    return *this;
  }
  // Only passes emit it. Nets cannot name it.
  Schema& Internal();

  // The port of the i-th input or output, of which a variadic one has many.
  const Port& input(size_t i) const;
  const Port& output(size_t i) const;
  const ArgumentSpec* FindArg(std::string_view name) const;  // Null if unknown.

  std::string name;
  std::string doc;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ArgumentSpec> args;
  std::string gradient_of;
  std::string no_gradient_reason;
  bool has_effects = false;
  bool on_device = false, expands_on_device = false;
  bool reshapes = false, commutes = false, scales_channels = false;
  bool is_internal = false;
  std::optional<EpiloguePorts> epilogue;
  // Whether the nets among its arguments become regions of the graph. That is
  // so for the built-in Scan, If and While alone.
  bool has_regions = false;
  AnyEquivalenceRule fused_form, stacked_form;  // May be empty.
  LayoutRule layout;

 private:
  friend class Registry;

  template <class Op>
  static AnyEquivalenceRule Erased(EquivalenceRule<Op> rule) {
    return [rule](const void* op, const Arguments& args,
                  std::span<const int> ranks) {
      return (static_cast<const Op*>(op)->*rule)(args, ranks);
    };
  }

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
DOPPIO_EXPORT const std::vector<std::string>& HintArguments();

}  // namespace doppio

#endif  // DOPPIO_CORE_SCHEMA_H_
