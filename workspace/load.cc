#include "doppio/workspace/load.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/core/sys/page_heap.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/io/net_inputs.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/session.h"
#include "doppio/workspace/transform/adapters.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio {
namespace {

bool IsOnnx(const std::string& path) { return Extension(path) == ".onnx"; }
bool IsState(const std::string& name) { return name.starts_with("doppio/"); }

// What is to be fed, read but not yet checked. A `place` names it in errors.
struct Sources {
  struct File {
    std::string place;
    NamedTensors tensors;
    bool holds_weights = true;
  };

  std::vector<File> files;
  std::optional<NetDef> init;
  std::string init_place;
};

Sources ReadSources(const LoadOptions& options) {
  for (const auto* files : {&options.weights, &options.inputs}) {
    for (const auto& [name, path] : *files) {
      DOPPIO_ENFORCE(name.empty() || !(IsArchive(path) || IsNetFile(path)),
                     "{} brings its own names, so it cannot be the blob \"{}\"",
                     path, name);
    }
  }
  const WeightMemoryScope scope;
  Sources sources = {.init_place = options.init};
  if (!options.init.empty()) sources.init = ReadNet(options.init);
  for (const TensorFile& file : options.weights) {
    if (!IsNetFile(file.path)) {
      sources.files.push_back({file.path, ReadTensorFile(file)});
      continue;
    }
    DOPPIO_ENFORCE(!sources.init,
                   "only one net can make the weights, got {} and {}",
                   sources.init_place, file.path);
    sources.init = ReadNet(file.path);
    sources.init_place = file.path;
  }
  for (const TensorFile& file : options.inputs)
    sources.files.push_back({file.path, ReadTensorFile(file), false});
  return sources;
}

// The blobs that `child` holds itself.
std::vector<std::string> OwnNames(const Workspace& child,
                                  const Workspace& parent) {
  std::vector<std::string> names = child.Names();
  std::erase_if(names, [&](const std::string& name) {
    return child.FindBlob(name) == parent.FindBlob(name);
  });
  return names;
}

void CheckFiles(const Sources& sources, const NetAndWeights& model,
                io::NetInputs taken) {
  if (sources.init) taken.Add(*sources.init);
  std::map<std::string_view, std::string_view> seen;  // And where.
  for (const Sources::File& file : sources.files) {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : file.tensors) {
      const auto [first, is_new] = seen.emplace(name, file.place);
      DOPPIO_ENFORCE(is_new, "the blob \"{}\" is fed twice, by {} and by {}",
                     name, first->second, file.place);
      names.push_back(name);
    }
    InContext(file.place, [&] {
      if (file.holds_weights) EnforceTakesWeights(model, file.tensors);
      taken.EnforceTakesAny(names);
    });
  }
}

void CheckInit(const NetDef& init, const NetAndWeights& model,
               const io::NetInputs& taken) {
  std::vector<std::string> made;
  std::set<std::string> results;  // Without those on the way to another.
  for (const OperatorDef& op : init.op()) {
    for (const std::string& name : op.input()) results.erase(name);
    for (const std::string& name : op.output()) {
      if (name.empty()) continue;
      made.push_back(name);
      results.insert(name);
    }
  }
  // A net among the arguments, or a Load, may make blobs that it does not list.
  const auto lists_outputs = [](const OperatorDef& op) {
    return op.output_size() > 0 &&
           std::ranges::none_of(op.arg(), &ArgumentDef::has_n);
  };
  if (!std::ranges::all_of(init.op(), lists_outputs)) return;
  NamedTensors weights;
  for (const std::string& name : results) weights.emplace_back(name, Tensor());
  EnforceTakesWeights(model, weights);
  taken.EnforceTakesAny(made);
}

// A file may hold more than the net takes, and `init` may make what no file
// holds, as when a model gets a new last layer. But if two such have one shape
// and nearly one name, a random weight would stand in for a trained one.
void CheckMisspelt(const Sources& sources, const Workspace& made,
                   std::vector<std::string> names, const io::NetInputs& taken) {
  std::set<std::string_view> fed;
  for (const Sources::File& file : sources.files) {
    for (const auto& [name, tensor] : file.tensors) fed.insert(name);
  }
  std::erase_if(names, [&](const std::string& name) {
    return fed.contains(name) || !taken.Takes(name) ||
           !made.GetBlob(name).is_tensor();
  });
  for (const Sources::File& file : sources.files) {
    for (const auto& [name, tensor] : file.tensors) {
      if (taken.Takes(name) || made.Has(name) || IsState(name)) continue;
      std::vector<std::string> alike;
      for (const std::string& other : names) {
        if (made.Get(other).shape() == tensor.shape()) alike.push_back(other);
      }
      const std::string suggestion = Suggestion(name, alike);
      DOPPIO_ENFORCE(suggestion.empty(), ErrorCode::kNotFound,
                     "{}: the net does not take \"{}\", and would use a blob "
                     "of its shape as {} makes it{}",
                     file.place, name, sources.init_place, suggestion);
    }
  }
}

// Takes out of the files the adapters that the net does not read as it is.
NamedTensors TakeAdapters(Sources& sources, const io::NetInputs& taken) {
  NamedTensors adapters;
  for (Sources::File& file : sources.files) {
    if (!file.holds_weights) continue;
    for (auto& [name, tensor] : std::exchange(file.tensors, {})) {
      const bool is_new = !taken.Takes(name) && !IsState(name) &&
                          (name.ends_with(transform::kLoraA) ||
                           name.ends_with(transform::kLoraB));
      (is_new ? adapters : file.tensors).emplace_back(name, std::move(tensor));
    }
  }
  return adapters;
}

// `given` are the other weights of the files.
void AttachAdapters(NamedTensors adapters, const std::set<std::string>& given,
                    NetDef& net, Workspace& workspace) {
  std::set<std::string> weights, seen;
  for (auto& [name, tensor] : adapters) {
    DOPPIO_ENFORCE(seen.insert(name).second, "the blob \"{}\" is fed twice",
                   name);
    weights.insert(name.substr(0, name.rfind('.')));
    workspace.FeedParameter(name, std::move(tensor));
  }
  if (weights.empty()) return;
  // Unless the files hold a whole model, those were trained with the adapters,
  // and are trained and saved with them again.
  if (!given.contains(*weights.begin())) {
    for (const std::string& name : given) {
      if (!IsState(name))
        transform::DescriptionOf(net, name).set_kind(WeightDef::NEW);
    }
  }
  net =
      transform::WithAdapters(workspace, net, {weights.begin(), weights.end()});
}

// Every loader ends here. `taken` are the blobs that the net or plan takes.
void Feed(NetAndWeights& model, Sources sources, const io::NetInputs& taken,
          const LoadOptions& options, Workspace& workspace) {
  if (sources.init) sources.init->clear_external_output();
  NamedTensors adapters = TakeAdapters(sources, taken);
  CheckFiles(sources, model, taken);

  // The workspace changes only once nothing can fail.
  Workspace staged(&workspace);
  if (options.seed) staged.Seed(*options.seed);
  const auto feed = [&](const std::string& name, Tensor& tensor,
                        bool is_weight) {
    staged.Feed(name, std::move(tensor));
    staged.MutableBlob(name).set_is_parameter(is_weight && !io::IsNote(name));
  };
  for (auto& [name, tensor] : model.weights) feed(name, tensor, true);
  if (sources.init) {
    const std::vector<std::string> names = BlobsRead(*sources.init);
    const std::set<std::string_view> read(names.begin(), names.end());
    for (const Sources::File& file : sources.files) {
      for (const auto& [name, tensor] : file.tensors) {
        if (read.contains(name)) staged.Feed(name, tensor);
      }
    }
    InContext(sources.init_place, [&] {
      staged.Run(*sources.init, options.init_options);
      CheckInit(*sources.init, model, taken);
    });
    const std::vector<std::string> made = OwnNames(staged, workspace);
    CheckMisspelt(sources, staged, made, taken);
    for (const std::string& name : made) {
      Blob& blob = staged.MutableBlob(name);
      blob.set_is_parameter(blob.is_tensor() && !IsState(name));
    }
  }
  std::set<std::string> given;
  std::vector<std::string> resized;  // As by a new output layer.
  for (Sources::File& file : sources.files) {
    for (auto& [name, tensor] : file.tensors) {
      if (IsState(name) && file.holds_weights && !taken.Takes(name) &&
          !io::IsNote(name))
        continue;
      const Blob* const own = staged.FindBlob(name);
      if (own && own->is_parameter() && own->type().shape != tensor.shape())
        resized.push_back(name);
      feed(name, tensor, file.holds_weights);
      if (file.holds_weights) given.insert(name);
    }
  }
  transform::FeedMergedWeights(model.net, given, staged);
  transform::DeclareOutputsAnew(staged, resized, model.net);
  AttachAdapters(std::move(adapters), given, model.net, staged);

  for (const std::string& name : OwnNames(staged, workspace)) {
    Blob& from = staged.MutableBlob(name);
    Blob& to = workspace.MutableBlob(name);
    if (from.is_tensor() && from.is_parameter()) {
      to.SetDroppable(std::move(from.mutable_tensor()));
    } else if (from.is_tensor()) {
      to.mutable_tensor() = std::move(from.mutable_tensor());
    } else {
      to = from;
    }
    to.set_is_parameter(from.is_parameter());
  }
}

NetDef FeedNet(NetAndWeights model, Sources sources, const LoadOptions& options,
               Workspace& workspace) {
  io::NetInputs taken;
  taken.Add(model.net, options.outputs);
  Feed(model, std::move(sources), taken, options, workspace);
  return std::move(model.net);
}

// The tag of an ONNX file's first field, and that of a binary net's operators.
// Text holds neither.
constexpr char kIrVersionTag = 1 << 3;
constexpr char kOperatorTag = 2 << 3 | 2;

NetDef ParseTextOrBinary(std::string_view bytes) {
  NetDef net;
  if (bytes.find(kOperatorTag) == std::string_view::npos) {
    net = ParseNet(bytes);
  } else {
    DOPPIO_ENFORCE(
        bytes.size() <= INT_MAX &&
            net.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
        "these {} bytes are in no format that Doppio reads, or are cut short",
        bytes.size());
  }
  DOPPIO_ENFORCE(net.op_size() > 0, "the net has no operators");
  return net;
}

Sources ParseSources(std::string_view bytes, const std::string& place) {
  if (bytes.empty()) return {};
  // The upper half of the header's length, and the start of its JSON.
  constexpr std::string_view kSafetensorsMark("\0\0\0\0{", 5);
  Sources sources = {.init_place = place};
  InContext(place, [&] {
    if (bytes.size() > 4 && bytes.substr(4).starts_with(kSafetensorsMark)) {
      sources.files.push_back({place, io::ParseSafetensors(bytes)});
    } else if (bytes.starts_with("PK")) {
      sources.files.push_back({place, io::ParseNpz(bytes)});
    } else {
      sources.init = ParseTextOrBinary(bytes);
    }
  });
  return sources;
}

// What a Model or a Function has saved. With is_test unstated, whoever takes
// the net chooses between training and inference.
NetAndWeights ReadFolder(const std::string& folder) {
  NetAndWeights model = {ReadNet(folder + "/net.pbtxt"),
                         ReadTensors(folder + "/weights.npz")};
  for (std::vector<NetDef*> nets = {&model.net}; !nets.empty();) {
    NetDef& net = *nets.back();
    nets.pop_back();
    for (OperatorDef& op : *net.mutable_op()) {
      auto& args = *op.mutable_arg();
      const auto mode = std::ranges::find(args, "is_test", &ArgumentDef::name);
      if (mode != args.end() && mode->i() == 0) args.erase(mode);
      for (ArgumentDef& argument : args) {
        if (argument.has_n()) nets.push_back(argument.mutable_n());
      }
    }
  }
  return model;
}

LoadOptions WithWeights(const std::string& path, int threads) {
  LoadOptions options = {.threads = threads};
  if (!path.empty()) options.weights = {{.path = path}};
  return options;
}

}  // namespace

NetDef LoadModel(Workspace& workspace, const std::string& net_path,
                 const LoadOptions& options) {
  DOPPIO_ENFORCE(options.threads >= 0 && options.threads <= 4096,
                 "threads must be from 0 to 4096, got {}", options.threads);
  std::error_code unreadable;  // Reading it as a file then says why.
  NetAndWeights model = std::filesystem::is_directory(net_path, unreadable)
                            ? ReadFolder(net_path)
                        : IsOnnx(net_path) ? ReadOnnx(net_path, options.threads)
                                           : NetAndWeights{ReadNet(net_path)};
  return FeedNet(std::move(model), ReadSources(options), options, workspace);
}

NetDef LoadModelFromBytes(Workspace& workspace, std::string_view net,
                          std::string_view weights) {
  NetAndWeights model = net.starts_with(kIrVersionTag)
                            ? ParseOnnx(net)
                            : NetAndWeights{ParseTextOrBinary(net)};
  return FeedNet(std::move(model), ParseSources(weights, "weights"), {},
                 workspace);
}

PlanDef LoadPlan(Workspace& workspace, const std::string& path,
                 const LoadOptions& options) {
  PlanDef plan = ReadPlan(path);
  io::NetInputs taken;
  taken.Add(plan, options.outputs);
  NetAndWeights none;
  Feed(none, ReadSources(options), taken, options, workspace);
  return plan;
}

NamedTensors ReadTensorFile(const TensorFile& file) {
  if (IsOnnx(file.path)) return ReadOnnx(file.path).weights;
  if (IsArchive(file.path)) return ReadTensors(file.path);
  NamedTensors one;
  one.emplace_back(file.BlobName(), ReadTensor(file.path));
  return one;
}

std::vector<std::string> FedInputs(const Workspace& workspace) {
  std::vector<std::string> names = workspace.Names();
  std::erase_if(names, [&](const std::string& name) {
    const Blob& blob = workspace.GetBlob(name);
    return !blob.is_tensor() || blob.is_parameter() || IsState(name);
  });
  return names;
}

void LoadPlugin(const std::string& path, Registry& registry) {
  // A bare name would be looked for among the system's libraries.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  DOPPIO_ENFORCE(library, ErrorCode::kFile, "cannot load the plugin: {}",
                 dlerror());
  void* entry = dlsym(library, "DoppioRegister");
  DOPPIO_ENFORCE(entry,
                 "{} lacks extern \"C\" void DoppioRegister(doppio::Registry&)",
                 path);
  InContext(path,
            [&] { reinterpret_cast<void (*)(Registry&)>(entry)(registry); });
}

// These are here so that a program that does not call them links neither
// the ONNX importer nor every operator.

Predictor Predictor::FromFiles(const std::string& net_path,
                               const std::string& weights_path,
                               const PredictorOptions& options) {
  auto weights = std::make_unique<Workspace>();
  const NetDef net =
      LoadModel(*weights, net_path, WithWeights(weights_path, options.threads));
  return {std::move(weights), net, options};
}

Predictor Predictor::FromBytes(std::string_view net, std::string_view weights,
                               const PredictorOptions& options) {
  auto workspace = std::make_unique<Workspace>();
  const NetDef def = LoadModelFromBytes(*workspace, net, weights);
  return {std::move(workspace), def, options};
}

Session Session::FromFiles(const std::string& net_path,
                           const std::string& weights_path,
                           const SessionOptions& options) {
  auto weights = std::make_unique<Workspace>();
  const NetDef net =
      LoadModel(*weights, net_path, WithWeights(weights_path, options.threads));
  return {std::move(weights), net, options};
}

Session Session::FromBytes(std::string_view net, std::string_view weights,
                           const SessionOptions& options) {
  auto workspace = std::make_unique<Workspace>();
  const NetDef def = LoadModelFromBytes(*workspace, net, weights);
  return {std::move(workspace), def, options};
}

}  // namespace doppio
