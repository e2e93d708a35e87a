#include "doppio/workspace/check/failure_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {

std::string TemporaryFailureFolder() {
  std::error_code error;
  std::random_device entropy;
  return std::filesystem::temp_directory_path(error) /
         fmt::format("doppio-check-{:08x}{:08x}", entropy(), entropy());
}

namespace check {
namespace {

// Makes the folders that are missing, for their owner alone.
void MakePrivateFolders(const std::filesystem::path& folder) {
  std::error_code error;
  if (folder.empty() || std::filesystem::is_directory(folder, error)) return;
  if (folder.has_relative_path()) MakePrivateFolders(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) == 0) return;
  const std::error_code cause(errno, std::generic_category());
  DOPPIO_ENFORCE(std::filesystem::is_directory(folder, error),
                 "cannot make {}: {}", folder.string(), cause.message());
}

void MakePrivate(const std::filesystem::path& path,
                 std::filesystem::perms kept) {
  std::error_code error;
  std::filesystem::permissions(path, kept, error);
  DOPPIO_ENFORCE(!error, "cannot make {} private: {}", path.string(),
                 error.message());
}

void Write(const std::string& path, const std::vector<std::string>& names,
           const Tensors& tensors) {
  NamedTensors named;
  for (size_t i = 0; i < tensors.size(); ++i) {
    named.emplace_back(i < names.size() ? names[i] : std::to_string(i),
                       tensors[i]);
  }
  WriteTensors(path, named);
}

Tensors Read(const std::string& path,
             std::vector<std::string>* names = nullptr) {
  Tensors tensors;
  for (auto& [name, tensor] : ReadTensors(path)) {
    if (names) names->push_back(name);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

FailedTrial FromNotes(const std::string& folder, const nlohmann::json& notes,
                      const Registry& registry) {
  const auto check =
      std::ranges::find(kAllChecks, notes.at("check").get<std::string>(),
                        [](Check known) { return Name(known); });
  DOPPIO_ENFORCE(check != kAllChecks.end() && *check != Check::kComplete,
                 "{}/trial.json names no check", folder);
  Trial trial;
  Subject& subject = trial.subject;
  subject.registry = &registry;
  subject.net = std::make_shared<NetDef>(ReadNet(folder + "/net.pbtxt"));
  subject.inputs = Read(folder + "/inputs.npz", &subject.input_names);
  notes.at("outputs").get_to(subject.output_names);
  if (notes.contains("example")) {
    trial = TrialOf(registry, subject.net->op(0), subject.inputs);
    trial.type = FromDataType(notes.at("data_type"));
    notes.at("example").get_to(trial.example);
    notes.at("refusal").get_to(trial.refusal);
    notes.at("unrestricted").get_to(trial.unrestricted);
    notes.at("has_wide_twin").get_to(trial.has_wide_twin);
    trial.tied = notes.value("tied", false);
    trial.on_paper = Read(folder + "/expected.npz");
    trial.other_inputs = Read(folder + "/other_inputs.npz");
    const size_t count = subject.inputs.size();
    DOPPIO_ENFORCE(
        std::ranges::all_of(trial.unrestricted,
                            [&](size_t i) { return i < count; }) &&
            (trial.other_inputs.empty() || trial.other_inputs.size() == count),
        "the files in {} disagree on the number of inputs", folder);
    // A function that a test gave cannot be saved, but its results can.
    if (std::filesystem::exists(folder + "/reference.npz")) {
      trial.reference = [results = Read(folder + "/reference.npz")](
                            const Tensors&) { return results; };
    }
  }
  notes.at("seed").get_to(trial.seed);
  trial.projections = notes.value("projections", 0);
  return {std::move(trial), *check};
}

}  // namespace

void WriteFailure(const std::string& folder, const FailedTrial& failure) {
  const Trial& trial = failure.trial;
  const Subject& subject = trial.subject;
  // A net's inputs are the user's data and weights.
  using std::filesystem::perms;
  MakePrivateFolders(folder);
  MakePrivate(folder, perms::owner_all);
  WriteNet(folder + "/net.pbtxt", *subject.net);
  Write(folder + "/inputs.npz", subject.input_names, subject.inputs);
  nlohmann::json notes = {{"check", Name(failure.check)},
                          {"seed", trial.seed},
                          {"projections", trial.projections},
                          {"outputs", subject.output_names}};
  if (trial.kind) {
    notes.update({{"example", trial.example},
                  {"data_type", ToDataType(trial.type)},
                  {"refusal", trial.refusal},
                  {"unrestricted", trial.unrestricted},
                  {"has_wide_twin", trial.has_wide_twin},
                  {"tied", trial.tied}});
    Write(folder + "/expected.npz", subject.output_names, trial.on_paper);
    Write(folder + "/other_inputs.npz", subject.input_names,
          trial.other_inputs);
  }
  std::error_code error;
  std::filesystem::remove(folder + "/reference.npz", error);
  if (trial.reference) {
    Write(folder + "/reference.npz", subject.output_names,
          ReferenceOf(trial)(subject.inputs));
  }
  WriteFile(folder + "/trial.json", {notes.dump(2), "\n"});
  for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
    if (!file.is_regular_file(error) || file.is_symlink(error)) continue;
    MakePrivate(file, perms::owner_read | perms::owner_write);
  }
}

FailedTrial ReadFailure(const std::string& folder, const Registry& registry) {
  const std::string path = folder + "/trial.json";
  try {
    return FromNotes(folder, nlohmann::json::parse(ReadFile(path, 1 << 20)),
                     registry);
  } catch (const nlohmann::json::exception& error) {
    Fail("{}: {}", path, error.what());
  }
}

}  // namespace check
}  // namespace doppio
