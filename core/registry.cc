#include "doppio/core/registry.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/order_rule.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/fork_guard.h"

namespace doppio {
namespace {

using internal::Parameter;
using internal::Role;

// Python defines operators while its other threads may be looking some up. No
// warm run comes here, so one lock serves all registries.
class ListLock {
  static inline std::mutex mutex;
  const ForkGuard guard_;
  const std::lock_guard<std::mutex> lock_{mutex};
};

std::string_view NameOf(const std::shared_ptr<const OperatorKind>& kind) {
  return kind->schema.name;
}

// Throws unless the method's parameters are the schema's ports.
Overload Checked(const internal::RawOverload& raw, const Schema& schema,
                 std::string_view method) {
  Overload overload = {raw.type, {}, raw.call};
  Signature& signature = overload.signature;
  for (const Parameter& parameter : raw.parameters) {
    signature.takes_random |= parameter.role == Role::kRandom;
    const bool input = parameter.role == Role::kInput;
    if (!input && parameter.role != Role::kOutput) continue;
    auto& sets = input ? signature.inputs : signature.outputs;
    const auto& ports = input ? schema.inputs : schema.outputs;
    if (sets.size() < ports.size()) {
      const Port& port = ports[sets.size()];
      const std::string_view no = port.Is(kVariadic) ? "" : " not";
      DOPPIO_ENFORCE(port.Is(kVariadic) == parameter.variadic,
                     "{0} is{1} variadic, so {2} must{1} take it as Each<...>",
                     port.name, no, method);
    }
    sets.push_back(parameter.types);
  }
  DOPPIO_ENFORCE(signature.inputs.size() == schema.inputs.size() &&
                     signature.outputs.size() == schema.outputs.size(),
                 "{} takes {} inputs and {} outputs, the schema {} and {}",
                 method, signature.inputs.size(), signature.outputs.size(),
                 schema.inputs.size(), schema.outputs.size());
  return overload;
}

// Passes trust these, so a slip would give wrong results without a sign.
void CheckTraits(const Schema& schema) {
  const bool has_order = schema.FindArg("order") != nullptr;
  DOPPIO_ENFORCE(
      has_order || !schema.layout.channels_last.target<internal::OrderRule>(),
      "ChannelsLast without a rule needs the argument `order`");
  DOPPIO_ENFORCE(
      !schema.scales_channels || (has_order && schema.inputs.size() == 3),
      "ScalesChannels needs three inputs and the argument `order`");
  DOPPIO_ENFORCE(
      !schema.reshapes || (!schema.inputs.empty() && !schema.outputs.empty()),
      "Reshapes needs an input and an output");
  if (!schema.epilogue) return;
  const auto [bias, scale, shift, residual] = *schema.epilogue;
  std::set<int> seen;
  for (const int port : {bias, scale, shift, residual}) {
    if (port < 0) continue;
    DOPPIO_ENFORCE(
        port < std::ssize(schema.inputs) && schema.inputs[port].Is(kOptional) &&
            seen.insert(port).second,
        "input {} of its epilogue must be an optional input of its own", port);
  }
  DOPPIO_ENFORCE((scale < 0) == (shift < 0),
                 "its epilogue must have both a scale and a shift, or neither");
  const ArgumentSpec* activation = schema.FindArg("activation");
  DOPPIO_ENFORCE(
      !activation || std::ranges::count(activation->choices, "none") > 0,
      "in an epilogue, `activation` must be a choice of \"none\" and functions "
      "of Formula");
}

}  // namespace

void Registry::Insert(std::string_view name, const void* prototype,
                      std::initializer_list<DType> types,
                      const Methods& methods) {
  OperatorKind kind = {.types = types,
                       .parse = methods.parse,
                       .prepare = methods.prepare,
                       .expand = methods.expand,
                       .gradient = methods.gradient,
                       .examples = methods.examples,
                       .run_on_blobs = methods.run_on_blobs,
                       .prototype = methods.clone(prototype),
                       .clone = methods.clone};
  InContext(fmt::format("registering {}", name), [&] {
    DOPPIO_ENFORCE(!Find(name), "the name is taken");
    Schema& schema = kind.schema;
    schema.name = name;
    schema.object_ = static_cast<const char*>(kind.prototype.get());
    schema.object_size_ = methods.size;
    methods.describe(kind.prototype.get(), schema);
    DOPPIO_ENFORCE(kind.expand || !kind.is_composite(),
                   "it has no Prepare, Expand or RunOnBlobs");
    CheckTraits(schema);
    for (const Raw& run : methods.runs) {
      if (run.call) kind.overloads.push_back(Checked(run, schema, "Run"));
    }
    for (const Raw& reference : methods.references) {
      if (!reference.call) break;
      kind.references.push_back(Checked(reference, schema, "Reference"));
    }
    DOPPIO_ENFORCE(kind.prepare || kind.overloads.empty(),
                   "it has a Run but no Prepare");
  });
  Replace(std::move(kind));
}

void Registry::Replace(OperatorKind kind) {
  std::shared_ptr<const OperatorKind> other =
      std::make_shared<OperatorKind>(std::move(kind));
  const ListLock lock;
  auto place = std::ranges::lower_bound(kinds_, NameOf(other), {}, NameOf);
  if (place == kinds_.end() || NameOf(*place) != NameOf(other))
    place = kinds_.emplace(place);
  place->swap(other);
}

const OperatorKind* Registry::Find(std::string_view name) const {
  const ListLock lock;
  const auto place = std::ranges::lower_bound(kinds_, name, {}, NameOf);
  return place != kinds_.end() && NameOf(*place) == name ? place->get()
                                                         : nullptr;
}

const OperatorKind& Registry::Get(std::string_view name) const {
  const OperatorKind* kind = Find(name);
  DOPPIO_ENFORCE(kind && !kind->schema.is_internal, ErrorCode::kNotFound,
                 "unknown operator \"{}\"{}", name, Suggestion(name, Names()));
  return *kind;
}

std::vector<const OperatorKind*> Registry::Kinds() const {
  std::vector<const OperatorKind*> kinds;
  const ListLock lock;
  for (const auto& kind : kinds_) kinds.push_back(kind.get());
  return kinds;
}

std::vector<std::string> Registry::Names() const {
  std::vector<std::string> names;
  const ListLock lock;
  for (const auto& kind : kinds_) {
    if (!kind->schema.is_internal) names.push_back(kind->schema.name);
  }
  return names;
}

}  // namespace doppio
