// The .h file: the state, the entry points and the class for LLVM.

#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/compile/module.h"

namespace doppio::codegen {
namespace {

constexpr std::string_view kPreamble = R"c(
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(DOPPIO_ALIGNED)
#elif defined(__GNUC__)
#define DOPPIO_ALIGNED __attribute__((aligned(64)))
#elif defined(_MSC_VER)
#define DOPPIO_ALIGNED __declspec(align(64))
#else
#define DOPPIO_ALIGNED
#endif

#ifdef __cplusplus
extern "C" {
#endif
)c";

// The members of the state, and its size.
class StateLayout {
 public:
  void Add(DType dtype, const std::string& name, int64_t count,
           const std::string& comment) {
    count = std::max<int64_t>(count, 1);
    const bool is_aligned =
        bytes_ == 0 || count * SizeOf(dtype) >= kMostVectorBytes;
    bytes_ = RoundUp(bytes_, is_aligned ? kMostVectorBytes : SizeOf(dtype)) +
             count * SizeOf(dtype);
    if (!comment.empty()) members += Comment(comment, 2);
    members +=
        fmt::format("  {}{} {}[{}];\n", is_aligned ? "DOPPIO_ALIGNED " : "",
                    TypeName({dtype}), name, count);
  }
  int64_t bytes() const { return RoundUp(bytes_, kMostVectorBytes); }

  std::string members;

 private:
  int64_t bytes_ = 0;
};

StateLayout LayOutState(const Module& module, const ScratchPlan& scratch,
                        Naming& naming) {
  StateLayout layout;
  for (const auto& [number, purpose] : module.state) {
    const Buffer& buffer = module.program.buffer(number);
    layout.Add(buffer.type.dtype, naming.Of(number), buffer.type.shape.size(),
               fmt::format("\"{}\", {}. {}", buffer.name,
                           buffer.type.ToString(), purpose));
  }
  // C has no empty struct.
  std::map<DType, int64_t> sizes = scratch.sizes;
  if (sizes.empty() && module.state.empty()) sizes[DType::kFloat32] = 1;
  for (const auto& [dtype, size] : sizes) {
    layout.Add(dtype, "scratch_" + SuffixOf({dtype}), size,
               dtype == sizes.begin()->first
                   ? "Scratch memory, which means nothing between calls."
                   : "");
  }
  return layout;
}

std::string DeclarationOf(const EntryPoint& function, std::string_view summary,
                          Naming& naming) {
  std::string text = fmt::format("\n/* {}\n", summary);
  for (const bool is_input : {true, false}) {
    for (const int number : is_input ? function.inputs : function.outputs) {
      const Buffer& buffer = naming.program.buffer(number);
      const std::string& name = naming.Of(number);
      text += fmt::format(
          "     {:<3} {}: {}{}\n", is_input ? "in" : "out", name,
          buffer.type.ToString(),
          name == buffer.name
              ? ""
              : fmt::format(", the blob \"{}\"", Escaped(buffer.name)));
    }
  }
  return fmt::format("{} */\n{};\n", text, naming.Signature(function));
}

// One side of the class: its arrays, and the methods that find them.
struct WrappedPorts {
  WrappedPorts(const std::vector<int>& buffers, std::string_view prefix,
               Naming& naming) {
    for (int index = 0; const int number : buffers) {
      const Buffer& buffer = naming.program.buffer(number);
      const std::string& member =
          members.emplace_back("ports_." + naming.Of(number));
      arrays += fmt::format("    {} {}[{}];\n", TypeName({buffer.type.dtype}),
                            naming.Of(number),
                            std::max<int64_t>(buffer.type.shape.size(), 1));
      names += fmt::format(
          "    if (name == {}) return {};\n",
          StringLiteral(fmt::format("{}{}", prefix, buffer.name)), index);
      addresses +=
          fmt::format("    if (index == {}) return {};\n", index++, member);
    }
    if (!buffers.empty()) return;
    names = "    (void)name;\n";
    addresses = "    (void)index;\n";
  }

  std::vector<std::string> members;
  std::string arrays, names, addresses;
};

constexpr std::string_view kLlvmClass = R"c(
#ifdef __cplusplus
#include <string>

{open}/* For llvm::ReleaseModeModelRunner. A feature is "feed_" and an input's name, and a
   decision is "fetch_" and an output's. An index of -1 says that there is none. */
class {class} {{
 public:
  {class}() : ports_(), status_(0) {{ {name}_reset(&state_); }}

  int LookupArgIndex(const std::string& name) const {{
{input_names}    return -1;
  }}
  int LookupResultIndex(const std::string& name) const {{
{output_names}    return -1;
  }}
  void* arg_data(int index) {{
{input_addresses}    return NULL;
  }}
  void* result_data(int index) {{
{output_addresses}    return NULL;
  }}

  /* If it fails, the results are those of the call before. */
  bool Run() {{
    {call};
    return status_ == 0;
  }}
  const char* error() const {{ return {name}_error(status_); }}

 private:
  ::{name}_state state_;
  struct {{
{arrays}  }} ports_;
  int status_;
}};
{close}#endif
)c";

std::string LlvmClass(const Module& module, std::string_view qualified,
                      Naming& naming) {
  std::string open, close;
  for (size_t end; (end = qualified.find("::")) != qualified.npos;
       qualified.remove_prefix(end + 2)) {
    open += fmt::format("namespace {} {{\n", qualified.substr(0, end));
    close += "}\n";
  }
  const WrappedPorts in(module.run().inputs, "feed_", naming),
      out(module.run().outputs, "fetch_", naming);
  std::vector<std::string> arguments = {"&state_"};
  for (const WrappedPorts* side : {&in, &out})
    arguments.insert(arguments.end(), side->members.begin(),
                     side->members.end());
  using fmt::arg;
  return fmt::format(
      kLlvmClass, arg("open", open), arg("close", close),
      arg("class", qualified), arg("name", naming.name),
      arg("input_names", in.names), arg("output_names", out.names),
      arg("input_addresses", in.addresses),
      arg("output_addresses", out.addresses),
      arg("arrays", in.arrays + out.arrays),
      arg("call", WithArguments(fmt::format("status_ = {}_run", naming.name),
                                arguments, 4)));
}

}  // namespace

void PrintHeader(const Module& module, const ScratchPlan& scratch,
                 Naming& naming, const CompileOptions& options,
                 GeneratedC& files) {
  const StateLayout state = LayOutState(module, scratch, naming);
  files.state_bytes = state.bytes();
  const std::string& name = naming.name;
  std::string& text = files.header;
  text =
      Comment(fmt::format("Written by `doppio compile`. It needs {} bytes of "
                          "constants and {} bytes of state, and no heap. "
                          "Tensors are row-major. Calls on different states "
                          "may run at the same time.{}",
                          files.constant_bytes, files.state_bytes,
                          module.fixed_inputs.empty()
                              ? ""
                              : " The values of these inputs are built in: " +
                                    Join(module.fixed_inputs) + '.'));
  text += fmt::format(
      "\n#ifndef DOPPIO_COMPILED_{0}_H_\n#define DOPPIO_COMPILED_{0}_H_\n{1}",
      name, kPreamble);
  text += fmt::format(
      "\n/* The caller owns it, and keeps it aligned to 64 bytes. It may be "
      "copied. */\n"
      "typedef struct {0}_state {{\n{1}}} {0}_state;\n\nsize_t "
      "{0}_state_size(void);\n\n"
      "/* Gives the whole state its first values. Call it before anything "
      "else. */\n{2};\n",
      name, state.members, naming.Signature(module.entry_points[0]));
  text += DeclarationOf(
      module.run(),
      "Runs the net. It returns 0, or else a code, and has then changed "
      "neither the\n"
      "   outputs nor the state. An output may be the same array as an input.",
      naming);
  if (module.entry_points.size() > 2) {
    text += DeclarationOf(module.entry_points[2],
                          "Trains on one batch, and gives the loss before the "
                          "update. It returns as the\n"
                          "   function above does, which uses the new weights.",
                          naming);
  }
  text += fmt::format(
      "\n/* What a code means. */\nconst char* {}_error(int code);\n\n#ifdef "
      "__cplusplus\n}}\n#endif\n",
      name);
  if (!options.llvm_class.empty())
    text += LlvmClass(module, options.llvm_class, naming);
  text += "\n#endif\n";
}

}  // namespace doppio::codegen
