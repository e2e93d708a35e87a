#include "doppio/workspace/check/trial.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/region_reference.h"

namespace doppio::check {
namespace {

// Renames the blobs of one side after their ports, and lists those present.
std::vector<int> NameAfterPorts(
    google::protobuf::RepeatedPtrField<std::string>& blobs,
    const std::vector<Port>& ports, const std::vector<std::string>& taken,
    std::vector<std::string>& names) {
  std::vector<int> places;
  for (std::string& blob : blobs) {
    const size_t i = places.size();
    places.push_back(blob.empty() ? -1 : static_cast<int>(names.size()));
    if (blob.empty()) continue;
    if (!ports.empty()) {
      const Port& port = ports[std::min(i, ports.size() - 1)];
      blob = port.name;
      if (port.Is(kVariadic)) blob += std::to_string(i + 1 - ports.size());
    }
    while (std::ranges::count(taken, blob) + std::ranges::count(names, blob)) {
      blob += "_new";
    }
    names.push_back(blob);
  }
  return places;
}

}  // namespace

bool Trial::has_reference() const {
  if (reference || !kind) return static_cast<bool>(reference);
  return kind->schema.has_regions ? HasBodies(args) : !kind->references.empty();
}

std::string Trial::ToString() const {
  if (!kind) return fmt::format("seed {}", seed);
  std::vector<std::string> parts;
  if (!example.empty()) parts.push_back(fmt::format("example \"{}\"", example));
  if (tied) parts.emplace_back("with ties");
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    parts.push_back(subject.input_names[i] + " " +
                    subject.inputs[i].type().ToString());
  }
  for (const Argument& argument : args) {
    parts.push_back(argument.name() + "=" + argument.ToString());
  }
  parts.push_back(fmt::format("seed {}", seed));
  return Join(parts);
}

Trial TrialOf(const Registry& registry, const OperatorDef& def,
              Tensors inputs) {
  // The arguments are read back, so that the reference sees what the net does.
  Trial trial = {.kind = &registry.Get(def.type()), .args = ArgumentsOf(def)};
  const Schema& schema = trial.kind->schema;
  Subject& subject = trial.subject;
  auto net = std::make_shared<NetDef>();
  OperatorDef& op = *net->add_op() = def;
  trial.input_at = NameAfterPorts(*op.mutable_input(), schema.inputs, {},
                                  subject.input_names);
  trial.output_at = NameAfterPorts(*op.mutable_output(), schema.outputs,
                                   subject.input_names, subject.output_names);
  DOPPIO_ENFORCE(inputs.size() == subject.input_names.size(),
                 "{} names {} inputs, but {} tensors are given", def.type(),
                 subject.input_names.size(), inputs.size());
  subject.registry = &registry;
  subject.net = std::move(net);
  for (Tensor& input : inputs)
    subject.inputs.push_back(WithoutNarrowFloats(std::move(input)));
  // The first float that is of one of its types, or else the first such input.
  for (const bool floats : {false, true}) {
    const auto typical =
        std::ranges::find_if(subject.inputs, [&](const Tensor& input) {
          return std::ranges::count(trial.kind->types, input.dtype()) > 0 &&
                 (!floats || IsFloat(input.dtype()));
        });
    if (typical != subject.inputs.end()) trial.type = typical->dtype();
  }
  return trial;
}

Function ReferenceOf(const Trial& trial) {
  if (trial.reference) {
    return [&](const Tensors& inputs) {
      return trial.reference(InDoublePrecision(inputs));
    };
  }
  return [&](const Tensors& inputs) {
    std::vector<const Tensor*> operands;
    for (const int at : trial.input_at) {
      operands.push_back(at < 0 ? nullptr : &inputs[at]);
    }
    Tensors all = InContext("the reference", [&] {
      if (trial.kind->schema.has_regions) {
        return RunRegionsPlainly(*trial.subject.registry, *trial.kind,
                                 trial.args, operands);
      }
      return trial.kind->RunReference(trial.args, trial.type, operands,
                                      static_cast<int>(trial.output_at.size()),
                                      RandomFor(0, 0, 0));
    });
    Tensors named;
    for (size_t i = 0; i < all.size(); ++i) {
      if (trial.output_at[i] >= 0) named.push_back(std::move(all[i]));
    }
    return named;
  };
}

}  // namespace doppio::check
