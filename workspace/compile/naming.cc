#include <ranges>

#include "doppio/workspace/compile/module.h"
#include "doppio/workspace/train/step_writer.h"

namespace doppio::codegen {

Naming::Naming(const Module& module, const std::string& name)
    : program(module.program), name(name) {
  for (const auto own : std::views::split(kDeclaredNames, ' '))
    identifiers.New({own.begin(), own.end()}, name);
  // What users see gets the first choice.
  for (const auto& [buffer, purpose] : module.state) {
    if (program.buffer(buffer).name == train::kRateBlob) Of(buffer);
  }
  for (const EntryPoint& function : module.entry_points) Signature(function);
  for (const auto& [buffer, purpose] : module.state) Of(buffer);
}

const std::string& Naming::Of(int number) {
  std::string& identifier = buffers[number];
  const Buffer& buffer = program.buffer(number);
  // The C library has its own y0 and gamma, at the scope of the constants.
  if (identifier.empty())
    identifier = identifiers.New(buffer.name,
                                 buffer.kind == Buffer::kConstant ? name : "");
  return identifier;
}

std::string Naming::Signature(const EntryPoint& function) {
  std::vector<std::string> parameters = {name + "_state* state"};
  for (const bool is_input : {true, false}) {
    for (const int buffer : is_input ? function.inputs : function.outputs) {
      parameters.push_back(fmt::format(
          "{}{}* {}", is_input ? "const " : "",
          TypeName({program.buffer(buffer).type.dtype}), Of(buffer)));
    }
  }
  return WithArguments(
      fmt::format("{} {}_{}", function.name == "reset" ? "void" : "int", name,
                  function.name),
      parameters);
}

std::string WithArguments(const std::string& head,
                          const std::vector<std::string>& arguments,
                          int indent) {
  std::string text = head + '(';
  size_t column = indent + text.size();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string item =
        arguments[i] + (i + 1 < arguments.size() ? "," : "");
    const bool breaks = column + item.size() > 76;
    const std::string gap = breaks  ? '\n' + std::string(indent + 4, ' ')
                            : i > 0 ? " "
                                    : "";
    text += gap + item;
    column = (breaks ? indent + 4 : column + gap.size()) + item.size();
  }
  return text + ')';
}

}  // namespace doppio::codegen
