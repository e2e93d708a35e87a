#include "doppio/workspace/check/generated_c.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <system_error>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/core/sys/process.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/compile/module.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio {
namespace check {
namespace {

// It reads the inputs and writes the outputs as bytes. Each tensor has memory
// of its own, for a sanitizer to guard, and starts as NaN, as the state does.
constexpr std::string_view kHostProgram = R"c(#include "model.c"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {{
  static model_state state;
  static const size_t bytes[] = {{{bytes}}};
  static void* ports[{count} + 1];
  for (int i = 0; i < {count}; ++i) {{
    ports[i] = malloc(bytes[i] + !bytes[i]);
    if (!ports[i]) return 1;
    memset(ports[i], 0xff, bytes[i]);
    if (i < {inputs} && fread(ports[i], 1, bytes[i], stdin) != bytes[i]) return 1;
  }}
  memset(&state, 0xff, sizeof state);
  model_reset(&state);
  const int code = model_run({arguments});
  if (code != 0) return fputs(model_error(code), stderr), 1;
  for (int i = {inputs}; i < {count}; ++i) {{
    if (bytes[i] > 0) fwrite(ports[i], 1, bytes[i], stdout);
  }}
  return 0;
}}
)c";

std::string HostProgram(const GeneratedC& code) {
  std::vector<std::string> bytes, arguments = {"&state"};
  for (const auto* ports : {&code.inputs, &code.outputs}) {
    for (const CompiledPort& port : *ports) {
      arguments.push_back(fmt::format("({}*)ports[{}]",
                                      codegen::TypeName({port.type.dtype}),
                                      bytes.size()));
      bytes.push_back(std::to_string(port.type.bytes()));
    }
  }
  return fmt::format(kHostProgram, fmt::arg("bytes", Join(bytes)),
                     fmt::arg("count", bytes.size()),
                     fmt::arg("inputs", code.inputs.size()),
                     fmt::arg("arguments", Join(arguments)));
}

// Only its owner can read it, and it goes with this object.
class BuildFolder {
 public:
  BuildFolder()
      : path_(std::filesystem::temp_directory_path() / "doppio-c-XXXXXX") {
    DOPPIO_ENFORCE(mkdtemp(path_.data()), ErrorCode::kFile,
                   "cannot make {}: {}", path_,
                   std::generic_category().message(errno));
  }
  ~BuildFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  BuildFolder(const BuildFolder&) = delete;
  BuildFolder& operator=(const BuildFolder&) = delete;

  std::string operator/(std::string_view name) const {
    return fmt::format("{}/{}", path_, name);
  }

  void Put(std::string_view name, std::string_view bytes) const {
    DOPPIO_ENFORCE(std::ofstream(*this / name, std::ios::binary)
                       << bytes << std::flush,
                   ErrorCode::kFile, "cannot write {}", *this / name);
  }

  // Returns what the program wrote. Throws, with its errors, unless it
  // succeeds.
  std::string Execute(const std::vector<std::string>& words,
                      std::string_view input = "") const {
    const std::string files[] = {*this / "in", *this / "out", *this / "errors"};
    Put("in", input);
    const auto [error, status] = RunProgram(words, [&](auto* actions) {
      for (const int stream : {0, 1, 2}) {
        posix_spawn_file_actions_addopen(
            actions, stream, files[stream].c_str(),
            stream == 0 ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0600);
      }
    });
    DOPPIO_ENFORCE(error == 0, "cannot run {}: {}", words[0],
                   std::generic_category().message(error));
    DOPPIO_ENFORCE(status == 0, "{} {}: {}",
                   std::filesystem::path(words[0]).filename().string(),
                   WIFSIGNALED(status) ? "crashed" : "failed",
                   ReadFile(files[2], INT32_MAX).substr(0, 2000));
    return ReadFile(files[1], INT64_MAX);
  }

 private:
  std::string path_;
};

std::string FromEnvironment(const char* name, const char* fallback) {
  const char* const value = std::getenv(name);
  return value && *value ? value : fallback;
}

std::vector<std::string> CompilerCommand(const BuildFolder& folder) {
  std::istringstream text(FromEnvironment("CC", "cc") + ' ' +
                          FromEnvironment("CFLAGS", "-O2 -march=native"));
  std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
  words.insert(words.end(),
               {folder / "host.c", "-o", folder / "program", "-lm"});
  return words;
}

GeneratedC CodeOf(const Subject& subject, int first_parameter) {
  Graph graph = ToGraph(*subject.net, *subject.registry);
  ExpandComposites(graph);
  const std::vector<bool> decides_shapes = NeededByShapeRules(graph);
  Workspace workspace(*subject.registry);
  workspace.Seed(0);
  CompileOptions options = {.outputs = subject.output_names};
  for (int i = 0; i < std::ssize(subject.inputs); ++i) {
    const std::string& name = subject.input_names[i];
    const Value fed = graph.Fed(name);
    if (!fed || decides_shapes[fed.id] ||
        (first_parameter >= 0 && i >= first_parameter)) {
      workspace.Feed(name, subject.inputs[i]);
    } else {
      options.inputs.push_back({name, subject.inputs[i].type()});
    }
  }
  return codegen::CompileAsWritten(workspace, *subject.net, options);
}

}  // namespace

std::optional<Tensors> RunGeneratedC(const Subject& subject,
                                     int first_parameter,
                                     std::string& refusal) {
  GeneratedC code;
  try {
    code = CodeOf(subject, first_parameter);
  } catch (const Error& error) {
    if (refusal.empty()) refusal = error.cause();
    return std::nullopt;
  }
  const BuildFolder folder;
  folder.Put("model.h", code.header);
  folder.Put("model.c", code.source);
  folder.Put("host.c", HostProgram(code));
  folder.Execute(CompilerCommand(folder));
  std::string input;
  for (const CompiledPort& port : code.inputs) {
    const Tensor& x =
        subject.inputs[std::ranges::find(subject.input_names, port.name) -
                       subject.input_names.begin()];
    if (x.size() > 0)
      input.append(static_cast<const char*>(x.raw()), x.bytes());
  }
  std::istringstream output(folder.Execute({folder / "program"}, input));
  std::map<std::string, Tensor> by_name;
  for (const auto& [name, type] : code.outputs) {
    Tensor& y = by_name[name] = Tensor(type.dtype, type.shape);
    DOPPIO_ENFORCE(output.read(static_cast<char*>(y.raw()), y.bytes()),
                   "the program did not give {}", name);
  }
  Tensors outputs;
  for (const std::string& name : subject.output_names)
    outputs.push_back(by_name.at(name));
  return outputs;
}

}  // namespace check

const Device& GeneratedCDevice() {
  static const Device& device =
      *new Device{"c", "The C that `doppio compile` writes"};
  return device;
}

}  // namespace doppio
