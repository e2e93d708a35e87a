#include "doppio/workspace/compile/compile.h"

#include <algorithm>
#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/compile/module.h"
#include "doppio/workspace/inference_form.h"

namespace doppio {
namespace codegen {
namespace {

std::string HeaderName(const CompileOptions& options) {
  return options.header_name.empty() ? options.name + ".h"
                                     : options.header_name;
}

void CheckNames(const CompileOptions& options) {
  constexpr char kRule[] =
      "a C identifier that starts with a letter, has only single underscores "
      "within it, and is not taken by C or the generated code";
  DOPPIO_ENFORCE(IsFreeIdentifier(options.name + "_run"),
                 "the name must be {}, got \"{}\"", kRule, options.name);
  const std::string& name = options.llvm_class;
  for (size_t start = 0; !name.empty() && start <= name.size();) {
    const size_t end = std::min(name.find("::", start), name.size());
    const std::string part = name.substr(start, end - start);
    const bool is_taken =
        HasWord(kLlvmMembers, part) ||
        (part.starts_with(options.name + '_') &&
         HasWord(kDeclaredNames, part.substr(options.name.size() + 1)));
    DOPPIO_ENFORCE(IsFreeIdentifier(part) && !is_taken,
                   "the class and its namespaces must each be {}, got \"{}\"",
                   kRule, name);
    start = end + 2;
  }
  // An #include has no escapes.
  const std::string file = HeaderName(options);
  const auto is_plain = [](char c) {
    return static_cast<uint8_t>(c) >= ' ' && c != '"' && c != '\\' && c != '?';
  };
  DOPPIO_ENFORCE(std::ranges::all_of(file, is_plain),
                 "C cannot include a header that is called \"{}\"", file);
  DOPPIO_ENFORCE(!HasWord("float.h math.h stdbool.h stddef.h stdint.h", file),
                 "{} would hide the C library's header of that name", file);
}

std::vector<CompiledPort> PortsOf(const Program& program,
                                  const std::vector<int>& buffers) {
  std::vector<CompiledPort> ports;
  for (const int number : buffers)
    ports.push_back({program.buffer(number).name, program.buffer(number).type});
  return ports;
}

GeneratedC Compile(const Workspace& workspace, const NetDef& net,
                   const NetDef& model, const CompileOptions& options) {
  CheckNames(options);
  Module module;
  BuildModule(workspace, net, model, options, module);
  const ScratchPlan scratch(module);
  Naming naming(module, options.name);
  GeneratedC files;
  files.source = PrintSource(module, scratch, naming, HeaderName(options),
                             files.constant_bytes);
  PrintHeader(module, scratch, naming, options, files);
  files.fixed_inputs = module.fixed_inputs;
  files.inputs = PortsOf(module.program, module.run().inputs);
  files.outputs = PortsOf(module.program, module.run().outputs);
  if (options.training)
    files.training_inputs =
        PortsOf(module.program, module.entry_points[2].inputs);
  return files;
}

}  // namespace

GeneratedC CompileAsWritten(const Workspace& workspace, const NetDef& net,
                            const CompileOptions& options) {
  return Compile(workspace, net, net, options);
}

}  // namespace codegen

GeneratedC CompileToC(const Workspace& workspace, const NetDef& net,
                      const CompileOptions& options) {
  const Registry& registry = workspace.registry();
  return codegen::Compile(workspace,
                          options.training ? InferenceForm(net, registry)
                                           : InferenceByDefault(net, registry),
                          net, options);
}

GeneratedC CompileToFiles(const Workspace& workspace, const NetDef& net,
                          const std::string& path, CompileOptions options) {
  DOPPIO_ENFORCE(path.ends_with(".c"), "the output must end in .c, got {}",
                 path);
  const std::filesystem::path header = path.substr(0, path.size() - 1) + 'h';
  if (options.header_name.empty()) options.header_name = header.filename();
  GeneratedC files = CompileToC(workspace, net, options);
  // Neither file changes unless both can be written.
  ReplaceFile(path, [&](const std::string& temporary) {
    FillTemporary(temporary, {files.source});
    WriteFile(header, {files.header});
  });
  return files;
}

}  // namespace doppio
