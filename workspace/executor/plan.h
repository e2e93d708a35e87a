#ifndef DOPPIO_WORKSPACE_EXECUTOR_PLAN_H_
#define DOPPIO_WORKSPACE_EXECUTOR_PLAN_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "doppio/workspace/executor/compiled_graph.h"

namespace doppio::executor {

// How to run a compiled graph on one set of shapes. It is plain data, and holds
// no address of an input, a result or an arena.
struct Plan {
  static constexpr int kNone = -1;

  // Memory that steps read or write.
  struct Buffer {
    enum class Kind : uint8_t {
      kArena,     // At `offset`.
      kInput,     // The tensor of the input `source`.
      kConstant,  // The tensor of `constant`.
      // Kept with the blob of the buffer `source`: what `derivation` makes, or
      // else a copy for `context`.
      kDerived,
      kResult,  // The tensor of a result whose route is kDirect or kAppended.
      kUnused,  // Another has taken its place.
    };

    Kind kind;
    const Memory* memory;
    int64_t bytes;
    int64_t offset = 0;
    int source = kNone;
    const Blob* constant = nullptr;
    const internal::Derivation* derivation = nullptr;
    const Context* context = nullptr;
  };

  struct Operand {
    const TensorType* type = nullptr;  // Null if the port is left out.
    int buffer = kNone;                // None if only the shape matters.
    int derived = kNone;
  };

  // A call of an operator, or else a copy of its input to its output.
  struct Step {
    const Node* node;  // Null for a copy, as `op` is.
    const PreparedOperator* op;
    Context context;
    // Places in `operands`. Each of the schema's ports has one.
    int first_input, first_output;
    int num_inputs, num_outputs;
    bool overwrites_state = false;
  };

  struct Result {
    enum class Route : uint8_t {
      kDirect,    // Steps write it into its blob's tensor.
      kInPlace,   // They write it over the state that it replaces.
      kDeferred,  // It replaces state, and is copied there after the steps.
      kAppended,  // It replaces the state that it extends, in that buffer.
    };

    const TensorType* type;
    int buffer = kNone;
    Route route = Route::kDirect;
    // An input that it begins with. If the two are bound to one address, its
    // step writes only what follows.
    int extends = kNone;
  };

  // About how much memory it and its bindings hold.
  int64_t bytes() const;

  // What the rest points into.
  std::shared_ptr<const CompiledGraph> compiled;
  std::unique_ptr<const Inference> inference;
  ConstantCache::Lease folded;

  std::vector<Assumption> assumptions;  // By input of the stage.
  std::vector<Result> results;          // By output of the stage.
  std::vector<Step> steps;
  std::vector<Operand> operands;
  std::vector<Buffer> buffers;
  std::vector<std::pair<const Memory*, int64_t>> arena_bytes;
  // Those that steps are on. With any, a StreamRunner must run the steps.
  std::vector<const Device*> accelerators;
};

// Fills in a plan that has its assumptions: it lists the steps, adds copies
// between memories, and gives each tensor its place. `prepared` is by Node::id.
void LayOut(const Stage& stage, const Inference& inference,
            const std::vector<const PreparedOperator*>& prepared, Plan& plan);

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_PLAN_H_
