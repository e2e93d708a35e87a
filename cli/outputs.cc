#include "doppio/cli/outputs.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/paths.h"
#include "doppio/workspace/onnx/external_data.h"
#include "doppio/workspace/train/checkpoint.h"

namespace doppio::cli {
namespace {

struct NamedFile {
  std::string role;  // For messages: "--data".
  std::string path;
  Content content = Content::kOther;
};

// Empty also if the command has no such flag.
std::string FlagValue(const char* name) {
  return gflags::GetCommandLineFlagInfoOrDie(name).current_value;
}

std::vector<NamedFile> FilesWritten(const std::string& net, Content output) {
  // They are a new net's weights, and the old one needs its own while it stays.
  const Content params =
      io::IsSameFile(FLAGS_output, net) ? Content::kWeights : Content::kOther;
  std::vector<NamedFile> files = {
      {"--checkpoint", FlagValue("checkpoint"), Content::kCheckpoint},
      {"--output", FLAGS_output, output},
      {"--output-params", FLAGS_output_params, params},
      {"--log", FlagValue("log")},
      {"--plot", FlagValue("plot")},
      {"--trace", FlagValue("trace")}};
  std::erase_if(files, [](const NamedFile& file) { return file.path.empty(); });
  return files;
}

std::vector<NamedFile> FilesRead(const std::string& net) {
  std::vector<NamedFile> files;
  const auto add = [&](const std::string& role, const std::string& path,
                       Content content = Content::kOther) {
    if (path.empty()) return;
    if (Extension(path) != ".onnx") {
      files.push_back({role, path, content});
      return;
    }
    files.push_back(
        {role, path,
         content == Content::kNet ? Content::kModel : Content::kOther});
    for (const std::string& data : ExternalDataFiles(path))
      files.push_back({"the external data of " + path, data});
  };
  add("the net", net, Content::kNet);
  add("--init", FLAGS_init);
  for (const auto& file : ListedFiles(FLAGS_params)) {
    add("--params", file.path,
        IsArchive(file.path) ? Content::kWeights : Content::kOther);
  }
  for (const char* flag : {"input", "data", "validation"}) {
    for (const auto& file : ListedFiles(FlagValue(flag)))
      add(fmt::format("--{}", flag), file.path);
  }
  for (const std::string& path : SplitList(FlagValue("plugin")))
    add("--plugin", path);
  return files;
}

bool IsNextVersion(const NamedFile& output, const NamedFile& input) {
  if (input.content != Content::kWeights)
    return input.content != Content::kOther && output.content == input.content;
  const NamedTensors held = ReadTensors(input.path);
  if (IsCheckpoint(held)) return output.content == Content::kCheckpoint;
  if (output.content != Content::kResults)
    return output.content == Content::kWeights;
  // A net that updates its own weights gives them as its results.
  const std::vector<std::string> fetched = SplitList(FLAGS_fetch);
  return !held.empty() && std::ranges::all_of(held, [&](const auto& entry) {
    return std::ranges::count(fetched, entry.first) > 0;
  });
}

std::vector<io::FileRole> RolesOf(const std::vector<NamedFile>& files) {
  std::vector<io::FileRole> roles;
  for (const NamedFile& file : files) roles.push_back({file.role, file.path});
  return roles;
}

}  // namespace

void CheckOutputs(const std::string& net, Content output) {
  const std::vector<NamedFile> outputs = FilesWritten(net, output);
  const bool replaces = std::ranges::any_of(outputs, [](const NamedFile& file) {
    std::error_code unknown;
    return std::filesystem::exists(file.path, unknown);
  });
  // Listing an ONNX model's files means parsing it.
  std::vector<NamedFile> inputs;
  if (replaces) inputs = FilesRead(net);
  io::EnforceSafeOutputs(
      RolesOf(outputs), RolesOf(inputs),
      [&](size_t i, size_t j) { return IsNextVersion(outputs[i], inputs[j]); });
  DOPPIO_ENFORCE(output != Content::kResults || FLAGS_output.empty() ||
                     IsArchive(FLAGS_output) ||
                     Extension(FLAGS_output) == ".npy",
                 "{} must end in .npy, .npz or .safetensors", FLAGS_output);
}

}  // namespace doppio::cli
