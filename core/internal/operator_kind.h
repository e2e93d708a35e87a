// A registered operator with its C++ type erased: what the executor, the graph
// and the checker work with.

#ifndef DOPPIO_CORE_INTERNAL_OPERATOR_KIND_H_
#define DOPPIO_CORE_INTERNAL_OPERATOR_KIND_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/builder.h"
#include "doppio/core/export.h"
#include "doppio/core/operands.h"
#include "doppio/core/schema.h"

namespace doppio {

class Mistakes;
class Samples;
class Shapes;

DOPPIO_EXPORT std::optional<DType> OnlyMember(DTypeSet types);

// The types that the parameters of a Run or a Reference take.
struct DOPPIO_EXPORT Signature {
  DTypeSet Input(size_t i) const;
  DTypeSet Output(size_t i) const;

  std::vector<DTypeSet> inputs, outputs;
  bool takes_random = false;
};

// One instantiation of Run or of Reference.
struct Overload {
  std::optional<DType> type;  // The template's argument, if it is a template.
  Signature signature;
  void (*call)(const void* op, const Context&, const Operands&) = nullptr;
};

struct DOPPIO_EXPORT OperatorKind {
  // An object with the arguments in its members. Adds any mistakes in them.
  OperatorObject Create(const Arguments& args, Mistakes& mistakes) const;
  // The same, but throws, and calls the operator's ParseArguments.
  OperatorObject Create(const Arguments& args) const;

  // Adds the mistakes in which inputs and outputs are given.
  void CheckPorts(std::span<const Value> inputs, std::span<const Value> outputs,
                  Mistakes& mistakes) const;

  // Runs the reference in the widest type of the family of `type`. An absent
  // input is null. Returns `num_outputs` tensors of the reference's own types.
  std::vector<Tensor> RunReference(const Arguments& args, DType type,
                                   const std::vector<const Tensor*>& inputs,
                                   int num_outputs, Random random) const;

  bool is_random() const {
    return !overloads.empty() && overloads[0].signature.takes_random;
  }
  // Whether it has no Prepare, and exists only as its expansion.
  bool is_composite() const {
    return !prepare && !run_on_blobs && !schema.has_regions;
  }

  Schema schema;
  std::vector<DType> types;  // All eight if it was registered with none.
  std::vector<Overload> overloads;
  std::vector<Overload> references;

  // Each is empty if the operator has no such method.
  std::function<void(void* op)> parse;
  std::function<void(void* op, Shapes&)> prepare;
  std::function<void(const void* op, Builder&)> expand;
  std::function<void(const void* op, GradientBuilder&)> gradient;
  std::function<void(const void* op, Samples&)> examples;
  std::function<void(void* op, const BlobOperands&)> run_on_blobs;

  std::shared_ptr<void> prototype;
  OperatorObject (*clone)(const void* op) = nullptr;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_OPERATOR_KIND_H_
