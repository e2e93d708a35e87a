#include "doppio/core/internal/operator_kind.h"

#include <algorithm>
#include <bit>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio {
namespace {

DTypeSet At(const std::vector<DTypeSet>& sets, size_t i) {
  return sets.empty() ? kAnyType : sets[std::min(i, sets.size() - 1)];
}

void CheckSide(std::string_view side, const std::vector<Port>& ports,
               std::span<const Value> given, Mistakes& mistakes) {
  const auto names = [&] {
    std::vector<std::string> list;
    for (const Port& port : ports) list.push_back(port.name);
    return Join(list);
  };
  const bool variadic = !ports.empty() && ports.back().Is(kVariadic);
  if (!variadic && given.size() > ports.size()) {
    mistakes.Add(fmt::format("it has at most {} {}s ({}), got {}", ports.size(),
                             side, names(), given.size()));
    return;
  }
  for (size_t i = 0; i < std::max(ports.size(), given.size()); ++i) {
    const Port& port = ports[std::min(i, ports.size() - 1)];
    // An empty name says that an output is not wanted, which is always allowed.
    const bool named = i < given.size() && (given[i] || side == "output");
    if (!named && !port.Is(kOptional)) {
      mistakes.Add(fmt::format("{} {} is missing (the {}s are {})", side,
                               port.name, side, names()));
    }
  }
}

DType Widest(DType type) {
  return IsComplex(type) ? DType::kComplex128
         : IsFloat(type) ? DType::kFloat64
                         : DType::kInt64;
}

}  // namespace

std::optional<DType> OnlyMember(DTypeSet types) {
  if (!std::has_single_bit(types)) return std::nullopt;
  return static_cast<DType>(std::countr_zero(types));
}

DTypeSet Signature::Input(size_t i) const { return At(inputs, i); }
DTypeSet Signature::Output(size_t i) const { return At(outputs, i); }

OperatorObject OperatorKind::Create(const Arguments& args,
                                    Mistakes& mistakes) const {
  OperatorObject op = clone(prototype.get());
  for (const Argument& given : args) {
    if (const ArgumentSpec* spec = schema.FindArg(given.name())) {
      try {
        spec->read(*spec, given, static_cast<char*>(op.get()) + spec->offset);
      } catch (const Error& error) {
        mistakes.Add(error);
      }
    } else if (std::ranges::count(HintArguments(), given.name()) == 0) {
      std::vector<std::string> names;
      for (const ArgumentSpec& known : schema.args) names.push_back(known.name);
      mistakes.Add(fmt::format("unknown argument \"{}\" (it takes {}){}",
                               given.name(),
                               names.empty() ? "none" : Join(names),
                               Suggestion(given.name(), names)));
    }
  }
  for (const ArgumentSpec& spec : schema.args) {
    if (spec.required && !args.Find(spec.name)) {
      mistakes.Add(fmt::format("argument {} is missing", spec.name));
    }
  }
  return op;
}

OperatorObject OperatorKind::Create(const Arguments& args) const {
  Mistakes mistakes;
  OperatorObject op = Create(args, mistakes);
  mistakes.ThrowIfAny();
  if (parse) parse(op.get());
  return op;
}

void OperatorKind::CheckPorts(std::span<const Value> inputs,
                              std::span<const Value> outputs,
                              Mistakes& mistakes) const {
  CheckSide("input", schema.inputs, inputs, mistakes);
  CheckSide("output", schema.outputs, outputs, mistakes);
}

std::vector<Tensor> OperatorKind::RunReference(
    const Arguments& args, DType type, const std::vector<const Tensor*>& inputs,
    int num_outputs, Random random) const {
  const auto reference =
      std::ranges::find_if(references, [&](const Overload& overload) {
        return overload.type.value_or(Widest(type)) == Widest(type);
      });
  DOPPIO_ENFORCE(reference != references.end(), "{} has no reference for {}",
                 schema.name, type);
  std::vector<Tensor> converted(inputs.size());
  std::vector<TensorView> views(std::max(inputs.size(), schema.inputs.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    converted[i] = inputs[i]->Cast(
        OnlyMember(reference->signature.Input(i)).value_or(inputs[i]->dtype()));
    views[i] = {converted[i].raw(), &converted[i].type(), true};
  }
  std::vector<Tensor> results(
      std::max<size_t>(num_outputs, schema.outputs.size()));
  reference->call(Create(args).get(), Context(),
                  {views.data(), nullptr, results.data(),
                   static_cast<int>(inputs.size()), num_outputs, random});
  results.resize(num_outputs);
  return results;
}

}  // namespace doppio
