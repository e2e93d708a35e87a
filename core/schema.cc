#include "doppio/core/schema.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <locale>

#include "doppio/core/error.h"
#include "doppio/core/internal/order_rule.h"
#include "doppio/core/internal/text.h"

namespace doppio {
namespace {

using Kind = Argument::Kind;
using TensorPointer = std::shared_ptr<const Tensor>;
using NetPointer = std::shared_ptr<const NetDef>;

// Each Convert returns false if the argument is of the wrong kind. A single
// value serves as a list, and numbers convert where nothing is lost.

bool Convert(const Argument& a, std::vector<double>& values) {
  values = a.floats();
  values.insert(values.end(), a.ints().begin(), a.ints().end());
  return a.kind() == Kind::kInt || a.kind() == Kind::kFloat;
}

bool Convert(const Argument& a, std::vector<int64_t>& values) {
  values = a.ints();
  for (const double x : a.floats()) {
    if (x != std::trunc(x) || std::abs(x) > 0x1p53) return false;
    values.push_back(static_cast<int64_t>(x));
  }
  return a.kind() == Kind::kInt || a.kind() == Kind::kFloat;
}

bool Convert(const Argument& a, std::vector<std::string>& values) {
  values = a.strings();
  // A stored empty list has no kind.
  return a.kind() == Kind::kString ||
         (a.kind() == Kind::kInt && a.ints().empty());
}

template <class T>
  requires std::is_same_v<T, int64_t> || std::is_same_v<T, double> ||
           std::is_same_v<T, std::string>
bool Convert(const Argument& a, T& value) {
  std::vector<T> values;
  if (a.is_list() || !Convert(a, values)) return false;
  value = values[0];
  return true;
}

bool Convert(const Argument& a, bool& value) {
  int64_t number = 0;
  if (!Convert(a, number)) return false;
  value = number != 0;
  return true;
}

// By number, by Doppio's name or by the name in TensorProto.DataType.
bool Convert(const Argument& a, DType& value) {
  if (int64_t number = 0; Convert(a, number)) {
    value = FromDataType(number);
    return true;
  }
  std::string name;
  if (!Convert(a, name)) return false;
  for (char& c : name) c = std::tolower(c, std::locale::classic());
  if (name == "float") name = "float32";
  if (name == "double") name = "float64";
  for (int i = 0; i < kNumDTypes; ++i) {
    value = static_cast<DType>(i);
    if (Name(value) == name) return true;
  }
  return false;
}

bool Convert(const Argument& a, TensorPointer& value) {
  return (value = a.tensor()) != nullptr;
}
bool Convert(const Argument& a, NetPointer& value) {
  return (value = a.net()) != nullptr;
}
bool Convert(const Argument& a, std::optional<Argument>& value) {
  value = a;
  return true;
}
template <class T>
bool Convert(const Argument& a, std::optional<T>& value) {
  return Convert(a, value.emplace());
}

// clang-format off
template <class T> constexpr std::string_view kKind = kKind<typename T::value_type>;
template <> constexpr std::string_view kKind<bool> = "0 or 1";
template <> constexpr std::string_view kKind<int64_t> = "an integer";
template <> constexpr std::string_view kKind<double> = "a number";
template <> constexpr std::string_view kKind<std::string> = "a string";
template <> constexpr std::string_view kKind<DType> = "a data type";
template <> constexpr std::string_view kKind<std::vector<int64_t>> = "a list of integers";
template <> constexpr std::string_view kKind<std::vector<double>> = "a list of numbers";
template <> constexpr std::string_view kKind<std::vector<std::string>> = "a list of strings";
template <> constexpr std::string_view kKind<TensorPointer> = "a tensor";
template <> constexpr std::string_view kKind<NetPointer> = "a net";
template <> constexpr std::string_view kKind<Argument> = "any value";
// clang-format on

template <class T>
std::optional<Argument> DefaultOf(std::string_view name, const T& value) {
  if constexpr (std::is_same_v<T, DType>) {
    return Argument(name, Name(value));
  } else if constexpr (requires(T x) { x.reset(); }) {
    return std::nullopt;
  } else {
    return Argument(name, value);
  }
}

[[noreturn]] void WrongKind(const ArgumentSpec& spec, const Argument& given) {
  Fail("argument {} must be {}, got {}{}", spec.name, spec.kind,
       given.ToString(),
       given.strings().empty() ? ""
                               : Suggestion(given.strings()[0], spec.choices));
}

}  // namespace

Schema& Schema::Doc(std::string_view text) {
  doc = text;
  return *this;
}

Schema& Schema::Input(std::string_view name, std::string_view doc,
                      unsigned flags) {
  inputs.push_back({std::string(name), std::string(doc), flags});
  return *this;
}

Schema& Schema::Output(std::string_view name, std::string_view doc,
                       unsigned flags) {
  outputs.push_back({std::string(name), std::string(doc), flags});
  return *this;
}

ArgumentSpec& Schema::AddArg(std::string_view name, const void* member,
                             std::string_view doc) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(member) -
                           reinterpret_cast<uintptr_t>(object_);
  DOPPIO_ENFORCE(offset < object_size_,
                 "argument {} is not bound to a member of the operator", name);
  DOPPIO_ENFORCE(!FindArg(name), "argument {} is declared twice", name);
  args.push_back({.name = std::string(name),
                  .doc = std::string(doc),
                  .offset = static_cast<int64_t>(offset)});
  return args.back();
}

template <class T>
Schema& Schema::Arg(std::string_view name, T* member, std::string_view doc) {
  ArgumentSpec& added = AddArg(name, member, doc);
  added.kind = kKind<T>;
  added.default_value = DefaultOf(name, *member);
  added.read = [](const ArgumentSpec& spec, const Argument& given, void* to) {
    if (!Convert(given, *static_cast<T*>(to))) WrongKind(spec, given);
  };
  return *this;
}

#define DOPPIO_ARG(...)                                                      \
  template DOPPIO_EXPORT Schema& Schema::Arg(std::string_view, __VA_ARGS__*, \
                                             std::string_view)
#define DOPPIO_ARG_AND_OPTIONAL(T) \
  DOPPIO_ARG(T);                   \
  DOPPIO_ARG(std::optional<T>)
DOPPIO_ARG_AND_OPTIONAL(bool);
DOPPIO_ARG_AND_OPTIONAL(int64_t);
DOPPIO_ARG_AND_OPTIONAL(double);
DOPPIO_ARG_AND_OPTIONAL(std::string);
DOPPIO_ARG_AND_OPTIONAL(DType);
DOPPIO_ARG_AND_OPTIONAL(std::vector<int64_t>);
DOPPIO_ARG_AND_OPTIONAL(std::vector<double>);
DOPPIO_ARG_AND_OPTIONAL(std::vector<std::string>);
DOPPIO_ARG(std::optional<Argument>);
DOPPIO_ARG(TensorPointer);
DOPPIO_ARG(NetPointer);

Schema& Schema::Choice(std::string_view name, const void* member,
                       std::initializer_list<std::string_view> choices,
                       std::string_view doc) {
  ArgumentSpec& added = AddArg(name, member, doc);
  added.choices.assign(choices.begin(), choices.end());
  added.kind = "one of " + Join(added.choices);
  int initial = 0;
  std::memcpy(&initial, member, sizeof(initial));
  added.default_value = Argument(name, added.choices.at(initial));
  added.read = [](const ArgumentSpec& spec, const Argument& given, void* to) {
    std::string word;
    if (!Convert(given, word)) WrongKind(spec, given);
    const auto found = std::ranges::find(spec.choices, word);
    if (found == spec.choices.end()) WrongKind(spec, given);
    const int position = static_cast<int>(found - spec.choices.begin());
    std::memcpy(to, &position, sizeof(position));
  };
  return *this;
}

Schema& Schema::Required() {
  DOPPIO_ENFORCE(!args.empty(), "Required() must follow an argument");
  args.back().required = true;
  args.back().default_value.reset();
  return *this;
}

Schema& Schema::Aggregates(Aggregation::Kind kind) {
  outputs.back().aggregation = [kind](const void*) {
    return Aggregation{kind};
  };
  return *this;
}

Schema& Schema::GradientOf(std::string_view forward) {
  gradient_of = forward;
  if (doc.empty()) doc = fmt::format("The backward pass of {}.", forward);
  return *this;
}

Schema& Schema::NoGradient(std::string_view reason) {
  no_gradient_reason = reason;
  return *this;
}

Schema& Schema::HasEffects() {
  has_effects = true;
  return *this;
}

Schema& Schema::ExpandsOnDevice() {
  expands_on_device = true;
  return *this;
}

Schema& Schema::OnDevice() {
  on_device = true;
  return *this;
}

Schema& Schema::Reshapes() {
  reshapes = true;
  return *this;
}

Schema& Schema::Commutes() {
  commutes = true;
  return *this;
}

Schema& Schema::ScalesChannels() {
  scales_channels = true;
  return *this;
}

Schema& Schema::Internal() {
  is_internal = true;
  return *this;
}

Schema& Schema::HasEpilogue(const EpiloguePorts& ports) {
  epilogue = ports;
  return *this;
}

Schema& Schema::ChannelsLast(LayoutRule::Speed speed) {
  layout = {internal::OrderRule(), speed};
  return *this;
}

const Port& Schema::input(size_t i) const {
  return inputs.at(std::min(i, inputs.size() - 1));
}

const Port& Schema::output(size_t i) const {
  return outputs.at(std::min(i, outputs.size() - 1));
}

const ArgumentSpec* Schema::FindArg(std::string_view name) const {
  const auto found = std::ranges::find(args, name, &ArgumentSpec::name);
  return found == args.end() ? nullptr : &*found;
}

const std::vector<std::string>& HintArguments() {
  static const std::vector<std::string> hints = {
      // They pick among Caffe2's algorithms.
      "allow_broadcast_fastpath", "convolution_transform_strategy",
      "cudnn_exhaustive_search", "cudnn_state", "deterministic",
      "enable_tensor_core", "exhaustive_search", "force_algo",
      "force_algo_dgrad", "force_algo_fwd", "force_algo_wgrad", "order",
      "shared_buffer", "use_cudnn", "use_gpu_engine", "use_scratch",
      "ws_nbytes_limit",
      // They steer Caffe2's own gradient rules.
      "from_type", "grad_on_w", "grad_on_weights", "is_learnable",
      "no_gradient_to_input", "only_loss"};
  return hints;
}

}  // namespace doppio
