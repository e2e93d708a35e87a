#include "doppio/cli/command.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/io/table_path.h"
#include "doppio/workspace/io/tensor_text.h"

DEFINE_string(input, "", "Blobs to feed: a.npz,X=x.npy.");
DEFINE_string(params, "", "Weights, written as for --input.");
DEFINE_string(init, "", "A net that is run once, to make weights.");
DEFINE_string(fetch, "", "The outputs, if not the net's own: a,b.");
DEFINE_string(output, "", "An .npz for the outputs, or an .npy for one.");
DEFINE_string(output_params, "", "An archive for the new net's parameters.");
DEFINE_string(device, "", "One that `doppio devices` lists.");
DEFINE_string(loss, "", "The blob to minimise.");
DEFINE_string(id, "", "Columns that are no features; by default \"id\".");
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

// As SplitList, but commas in square brackets or quotes do not count.
std::vector<std::string> ItemsOf(std::string_view list) {
  if (list.empty()) return {};
  std::vector<std::string> items = io::SplitOutsideBrackets(list, ',');
  if (items.back().empty()) items.pop_back();
  DOPPIO_ENFORCE(std::ranges::count(items, "") == 0,
                 "the list \"{}\" has an empty item", list);
  return items;
}

// The place of the = in NAME=FILE. A file's own name may hold one, and so may
// the name of a column.
size_t EndOfBlobName(const std::string& item) {
  std::error_code unknown;
  return std::filesystem::exists(io::ParseTablePath(item).file, unknown)
             ? std::string::npos
             : item.find('=');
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

std::vector<TensorFile> ListedFiles(std::string_view list) {
  std::vector<TensorFile> files;
  for (const std::string& item : ItemsOf(list)) {
    const size_t equals = EndOfBlobName(item);
    if (equals == std::string::npos) {
      files.push_back({.path = item});
      continue;
    }
    const std::string name = item.substr(0, equals),
                      path = item.substr(equals + 1);
    DOPPIO_ENFORCE(!name.empty() && !path.empty(), "\"{}\" is not NAME=FILE",
                   item);
    DOPPIO_ENFORCE(!IsArchive(path) && Extension(path) != ".onnx",
                   "{} brings its own names; give it without \"{}=\"", path,
                   name);
    files.push_back({name, path});
  }
  return files;
}

std::vector<std::string> ListedColumns(std::string_view list) {
  std::vector<std::string> names = ItemsOf(list);
  for (std::string& name : names) name = io::Unquoted(name);
  return names;
}

std::string FlagOfOption(std::string_view option) {
  if (option == "batch_size") return "--batch";
  if (option == "report_period") return "--report";
  if (option == "outputs") return "--fetch";
  if (option == "weights") return "--params";
  if (option == "ids") return "--id";
  std::string flag = fmt::format("--{}", option);
  std::ranges::replace(flag, '_', '-');
  return flag;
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

LoadOptions LoadOptionsFromFlags() {
  LoadOptions options = {.weights = ListedFiles(FLAGS_params),
                         .init = FLAGS_init,
                         .inputs = ListedFiles(FLAGS_input),
                         .outputs = SplitList(FLAGS_fetch),
                         .threads = std::max(FLAGS_threads, 0)};
  if (WasGiven("seed")) options.seed = FLAGS_seed;
  if (!FLAGS_init.empty()) options.init_options = OptionsFromFlags();
  return options;
}

std::vector<std::string> OutputNames(const NetDef& net) {
  return FLAGS_fetch.empty() ? DefaultOutputs(net) : SplitList(FLAGS_fetch);
}

void DeliverOutputs(NamedTensors tensors) {
  NamedTensors outputs;
  std::vector<std::string> names;
  for (auto& [name, tensor] : tensors) {
    if (std::ranges::count(names, name) > 0) continue;
    names.push_back(name);
    outputs.emplace_back(name, std::move(tensor));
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
