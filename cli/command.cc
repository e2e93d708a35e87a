#include "doppio/cli/command.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/tensor_text.h"
#include "doppio/workspace/net_inputs.h"

DEFINE_string(input, "", "Blobs to feed: a.npz,X=x.npy.");
DEFINE_string(params, "", "Weights, written as for --input.");
DEFINE_string(init, "", "A net that is run once, to make weights.");
DEFINE_string(fetch, "", "The outputs, if not the net's own: a,b.");
DEFINE_string(output, "", "An .npz for the outputs, or an .npy for one.");
DEFINE_string(output_params, "", "An archive for the new net's parameters.");
DEFINE_string(device, "", "One that `doppio devices` lists.");
DEFINE_string(loss, "", "The blob to minimise.");
DEFINE_int32(
    threads, 0,
    "By default the cores allowed, by a CPU quota and OMP_NUM_THREADS too.");
DEFINE_int64(iters, 0, "How many runs.");
DEFINE_int64(seed, 0, "For random numbers.");
DEFINE_bool(json, false, "Print JSON.");
DEFINE_bool(optimize, true, "Fuse operators and fold constants.");

namespace doppio::cli {
namespace {

std::vector<Command>& MutableCommands() {
  static auto& commands = *new std::vector<Command>;
  return commands;
}

bool IsOnnx(const std::string& path) { return Extension(path) == ".onnx"; }

NamedTensors ReadListed(const Batches::File& file) {
  if (IsOnnx(file.path)) return ReadOnnx(file.path).weights;
  if (IsArchive(file.path)) return ReadTensors(file.path);
  NamedTensors one;
  one.emplace_back(file.name, ReadTensor(file.path));
  return one;
}

NamedTensors ReadListFor(const NetInputs& taken, std::string_view list) {
  NamedTensors tensors;
  for (const Batches::File& file : ListedFiles(list)) {
    std::vector<std::string> names;
    for (auto& entry : ReadListed(file))
      names.push_back(tensors.emplace_back(std::move(entry)).first);
    InContext(file.path, [&] { taken.EnforceTakesAny(names); });
  }
  return tensors;
}

std::vector<std::string> FeedFiles(Workspace& workspace, NetInputs taken,
                                   NetAndWeights* model) {
  NetDef init;
  if (!FLAGS_init.empty()) init = ReadNet(FLAGS_init);
  init.clear_external_output();
  taken.Add(init);
  NamedTensors params = ReadListFor(taken, FLAGS_params),
               inputs = ReadListFor(taken, FLAGS_input);
  std::map<std::string, int> times;
  for (const NamedTensors* list : {&params, &inputs}) {
    for (const auto& [name, tensor] : *list) {
      DOPPIO_ENFORCE(++times[name] == 1, "the blob \"{}\" is fed twice", name);
    }
  }
  if (model && !model->weights.empty()) {
    InContext("--params", [&] { EnforceTakesWeights(*model, params); });
    for (auto& [name, tensor] : std::exchange(model->weights, {})) {
      workspace.FeedParameter(name, std::move(tensor));
    }
  }
  if (WasGiven("seed")) workspace.Seed(FLAGS_seed);
  if (!FLAGS_init.empty()) {
    // It may read what is fed, which then takes the place of what it makes.
    const std::vector<std::string> names = BlobsRead(init);
    const std::set<std::string_view> read(names.begin(), names.end());
    for (const NamedTensors* list : {&params, &inputs}) {
      for (const auto& [name, tensor] : *list) {
        if (read.contains(name)) workspace.Feed(name, tensor);
      }
    }
    InContext(FLAGS_init, [&] { workspace.Run(init, OptionsFromFlags()); });
    for (const std::string& name : workspace.Names()) {
      Blob& blob = workspace.MutableBlob(name);
      blob.set_is_parameter(blob.is_tensor());
    }
  }
  for (auto& [name, tensor] : params) {
    workspace.FeedParameter(name, std::move(tensor));
  }
  std::vector<std::string> names;
  for (auto& [name, tensor] : inputs) {
    workspace.Feed(name, std::move(tensor));
    workspace.MutableBlob(name).set_is_parameter(false);
    names.push_back(name);
  }
  return names;
}

}  // namespace

Registration::Registration(Command command) {
  MutableCommands().push_back(std::move(command));
  std::ranges::sort(MutableCommands(), {}, &Command::name);
}

const std::vector<Command>& Commands() { return MutableCommands(); }

bool WasGiven(const char* flag) {
  return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default;
}

std::vector<std::string> SplitList(std::string_view list) {
  std::vector<std::string> items;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    DOPPIO_ENFORCE(end > start, "the list \"{}\" has an empty item", list);
    items.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

NetAndWeights ReadModel(const std::string& path) {
  return IsOnnx(path) ? ReadOnnx(path) : NetAndWeights{ReadNet(path)};
}

std::vector<Batches::File> ListedFiles(std::string_view list) {
  std::vector<Batches::File> files;
  for (const std::string& item : SplitList(list)) {
    std::error_code unknown;
    const size_t equals = std::filesystem::exists(item, unknown)
                              ? std::string::npos
                              : item.find('=');
    if (equals == std::string::npos) {
      files.push_back({DefaultBlobName(item), item});
      continue;
    }
    const std::string name = item.substr(0, equals),
                      path = item.substr(equals + 1);
    DOPPIO_ENFORCE(!name.empty() && !path.empty(), "\"{}\" is not NAME=FILE",
                   item);
    DOPPIO_ENFORCE(!IsArchive(path) && !IsOnnx(path),
                   "{} brings its own names; give it without \"{}=\"", path,
                   name);
    files.push_back({name, path});
  }
  return files;
}

NamedTensors ReadList(std::string_view list) {
  NamedTensors tensors;
  for (const Batches::File& file : ListedFiles(list))
    std::ranges::move(ReadListed(file), std::back_inserter(tensors));
  return tensors;
}

Batches OpenBatches(std::string_view list, const NetDef& net, int64_t size,
                    std::optional<int64_t> seed) {
  const std::vector<Batches::File> files = ListedFiles(list);
  Batches batches = Batches::Open(files, size, seed);
  NetInputs taken;
  taken.Add(net, SplitList(FLAGS_fetch));
  for (const Batches::File& file : files) {
    if (!IsArchive(file.path))
      InContext(file.path, [&] { taken.EnforceTakesAny({file.name}); });
  }
  InContext(list, [&] { taken.EnforceTakesAny(batches.names()); });
  batches.EnforceSameOnAllRanks();
  return batches;
}

NetOptions OptionsFromFlags() {
  DOPPIO_ENFORCE(!WasGiven("threads") || FLAGS_threads > 0,
                 "--threads must be at least 1, got {}", FLAGS_threads);
  NetOptions options = {.threads = FLAGS_threads, .optimize = FLAGS_optimize};
  const char* preset = std::getenv("DOPPIO_DEVICE");
  if (WasGiven("device")) {
    options.device = &FindDevice(FLAGS_device);
  } else if (preset && *preset) {
    options.device =
        InContext("DOPPIO_DEVICE", [&] { return &FindDevice(preset); });
  }
  return options;
}

std::vector<std::string> FeedFromFlags(Workspace& workspace,
                                       NetAndWeights* model) {
  NetInputs taken;
  taken.Add(model->net, SplitList(FLAGS_fetch));
  return FeedFiles(workspace, std::move(taken), model);
}

std::vector<std::string> FeedFromFlags(Workspace& workspace,
                                       const PlanDef& plan) {
  NetInputs taken;
  taken.Add(plan, SplitList(FLAGS_fetch));
  return FeedFiles(workspace, std::move(taken), nullptr);
}

std::vector<std::string> OutputNames(const NetDef& net) {
  if (!FLAGS_fetch.empty()) return SplitList(FLAGS_fetch);
  const auto& names = net.external_output().empty()
                          ? net.op().rbegin()->output()
                          : net.external_output();
  std::vector<std::string> given;
  std::ranges::remove_copy(names, std::back_inserter(given), "");
  return given;
}

void DeliverOutputs(const Workspace& workspace,
                    const std::vector<std::string>& names) {
  NamedTensors outputs;
  std::map<std::string, int> times;
  for (const std::string& name : names) {
    if (++times[name] == 1) outputs.emplace_back(name, workspace.Fetch(name));
  }
  if (FLAGS_output.empty()) {
    for (const auto& [name, tensor] : outputs) {
      fmt::print("{}: {}\n{}\n", Printable(name), tensor.type().ToString(),
                 ElementsAsText(tensor));
    }
  } else if (Extension(FLAGS_output) == ".npy") {
    DOPPIO_ENFORCE(outputs.size() == 1,
                   "{} can hold one tensor, but the outputs are {}; use .npz "
                   "or --fetch",
                   FLAGS_output, Join(names));
    WriteTensor(FLAGS_output, outputs[0].second);
  } else {
    WriteTensors(FLAGS_output, outputs);
  }
}

}  // namespace doppio::cli
