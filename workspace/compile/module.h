// A net as functions over one state, from its lowering to its two files.

#ifndef DOPPIO_WORKSPACE_COMPILE_MODULE_H_
#define DOPPIO_WORKSPACE_COMPILE_MODULE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "doppio/workspace/compile/c_text.h"
#include "doppio/workspace/compile/compile.h"
#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// A function that the header declares.
struct EntryPoint {
  std::string name;                            // "reset", "run" or "train"
  std::vector<int> inputs = {}, outputs = {};  // Buffers.
  Block body = {};
};

struct Module {
  const EntryPoint& run() const { return entry_points[1]; }

  Program program;
  std::vector<EntryPoint> entry_points;  // In the order of those names.
  // From each buffer of the state to what it is for.
  std::map<int, std::string> state;
  // The blobs that are no parameters, but whose values are built in.
  std::vector<std::string> fixed_inputs;
};

// Lowers `net` as it is written, and with the options for training a step of
// `model`. It then runs the passes.
void BuildModule(const Workspace& workspace, const NetDef& net,
                 const NetDef& model, const CompileOptions& options,
                 Module& module);

// Where the scratch buffers lie. Each type has an array of its own in the
// state, since C lets no memory change its type.
struct ScratchPlan {
  explicit ScratchPlan(const Module& module);

  std::map<int, int64_t> offsets;  // By buffer, in elements.
  std::map<DType, int64_t> sizes;  // Likewise.
};

// What the header declares after the name, and within the class for LLVM.
inline constexpr std::string_view
    kDeclaredNames = "state state_size reset run train error",
    kLlvmMembers =
        "LookupArgIndex LookupResultIndex arg_data result_data Run error "
        "state_ ports_ status_ std";

// What the two files have in common.
struct Naming {
  Naming(const Module& module, const std::string& name);

  // The identifier of a buffer, which the first call chooses.
  const std::string& Of(int buffer);
  // Such as "int model_run(model_state* state, const float* x, float* y)".
  std::string Signature(const EntryPoint& function);

  const Program& program;
  const std::string name;
  Identifiers identifiers;
  std::map<int, std::string> buffers;
};

// "head(a, b)" in lines of 80 columns, for a line with that indent.
std::string WithArguments(const std::string& head,
                          const std::vector<std::string>& arguments,
                          int indent = 0);

// Returns the source, and adds up the bytes of its constants.
std::string PrintSource(Module& module, const ScratchPlan& scratch,
                        Naming& naming, const std::string& header_name,
                        int64_t& constant_bytes);
// Fills in the header and the size of the state. The source must be there.
void PrintHeader(const Module& module, const ScratchPlan& scratch,
                 Naming& naming, const CompileOptions& options,
                 GeneratedC& files);

// CompileToC, without any change to the net's `is_test`.
GeneratedC CompileAsWritten(const Workspace& workspace, const NetDef& net,
                            const CompileOptions& options);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_MODULE_H_
