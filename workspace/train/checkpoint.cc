#include "doppio/workspace/train/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio {
namespace {

// Holds the version, and a checksum of the other names: zip has none for them.
constexpr char kHeader[] = "doppio/checkpoint";
constexpr int64_t kVersion = 1;

bool IsOurs(const std::string& name) { return name.starts_with("doppio/"); }

int64_t NamesChecksum(const NamedTensors& tensors) {
  uLong sum = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name != kHeader)
      sum = crc32_z(sum, reinterpret_cast<const Bytef*>(name.c_str()),
                    name.size() + 1);
  }
  return static_cast<int64_t>(sum);
}

// What is on the host is not copied.
Tensor OnHost(const Tensor& tensor) {
  if (&tensor.memory() != &HostMemory()) return tensor.To(HostMemory());
  return Tensor::Borrow(tensor.dtype(), tensor.shape(),
                        const_cast<void*>(tensor.raw()));
}

// The parameters that an optimizer has state for, which is named
// "doppio/OPTIMIZER/KIND/PARAMETER".
std::set<std::string_view> TrainedIn(const NamedTensors& stored) {
  std::set<std::string_view> trained;
  for (const auto& [name, tensor] : stored) {
    if (!IsOurs(name) || std::ranges::count(name, '/') < 3) continue;
    std::string_view rest = name;
    for (int i = 0; i < 3; ++i) rest.remove_prefix(rest.find('/') + 1);
    trained.insert(rest);
  }
  return trained;
}

void EnforceSameParameters(const NamedTensors& stored,
                           const Workspace& workspace, const NetDef& net) {
  std::set<std::string> missing, written;
  for (const std::string& name : workspace.Names()) {
    if (workspace.GetBlob(name).is_parameter() && !IsOurs(name))
      missing.insert(name);
  }
  const bool has_net = net.op_size() > 0;
  if (missing.empty() && !has_net) return;
  for (const OperatorDef& op : net.op())
    written.insert(op.output().begin(), op.output().end());
  const std::vector<std::string> names = BlobsRead(net);
  const std::set<std::string_view> read(names.begin(), names.end());
  // Archives may bring spare names along. Plain SGD leaves no sign of those.
  const std::set<std::string_view> trained = TrainedIn(stored);
  const auto is_spare = [&](const std::string& name) {
    return has_net && !trained.empty() && !trained.contains(name);
  };
  Mistakes mistakes;
  for (const auto& [name, tensor] : stored) {
    if (IsOurs(name)) continue;
    if (missing.erase(name) == 0) {
      if (!workspace.Has(name) && !read.contains(name) && !is_spare(name))
        mistakes.Add(fmt::format("the model has no parameter \"{}\"", name));
    } else if (const TensorType& type = workspace.Get(name).type();
               (type.shape != tensor.shape() ||
                Widened(type.dtype) != Widened(tensor.dtype())) &&
               !written.contains(name)) {
      mistakes.Add(fmt::format("its \"{}\" is {}, but the model's is {}", name,
                               tensor.type().ToString(), type.ToString()));
    }
  }
  // The workspace has these from the model's own file.
  for (const WeightDef& weight : net.weight()) {
    if (weight.has_copy_of() || weight.was_constant())
      missing.erase(weight.name());
  }
  for (const std::string& name : missing) {
    if (!has_net || read.contains(name))
      mistakes.Add(fmt::format("it lacks the parameter \"{}\"", name));
  }
  mistakes.ThrowIfAny();
}

}  // namespace

NamedTensors FetchParameters(const Workspace& workspace) {
  NamedTensors tensors;
  for (const std::string& name : workspace.Names()) {
    if (workspace.GetBlob(name).is_parameter() && !IsOurs(name))
      tensors.emplace_back(name, workspace.Fetch(name));
  }
  return tensors;
}

void SaveCheckpoint(const Workspace& workspace, const std::string& path) {
  NamedTensors tensors;
  for (const std::string& name : workspace.Names()) {
    if (IsOurs(name) ? name != kHeader : workspace.GetBlob(name).is_parameter())
      tensors.emplace_back(name, OnHost(workspace.Get(name)));
  }
  tensors.emplace_back(
      kHeader, Tensor::Of<int64_t>({2}, {kVersion, NamesChecksum(tensors)}));
  WriteTensors(path, tensors);
}

bool IsCheckpoint(const NamedTensors& tensors) {
  return std::ranges::count(tensors, kHeader,
                            &NamedTensors::value_type::first) > 0;
}

void LoadCheckpoint(Workspace& workspace, const std::string& path) {
  LoadCheckpoint(workspace, path, NetDef());
}

void LoadCheckpoint(Workspace& workspace, const std::string& path,
                    const NetDef& net) {
  NamedTensors tensors = ReadTensors(path);
  const auto header =
      std::ranges::find(tensors, kHeader, &NamedTensors::value_type::first);
  DOPPIO_ENFORCE(header != tensors.end() &&
                     header->second.dtype() == DType::kInt64 &&
                     header->second.size() >= 2,
                 "{} is no checkpoint: it lacks \"{}\"", path, kHeader);
  const int64_t* numbers = header->second.data<int64_t>();
  DOPPIO_ENFORCE(numbers[0] == kVersion,
                 "{} is a checkpoint of version {}, and this release reads {}",
                 path, numbers[0], kVersion);
  DOPPIO_ENFORCE(numbers[1] == NamesChecksum(tensors),
                 "{} is damaged: entries are missing or renamed", path);
  tensors.erase(header);
  InContext(path + " is the checkpoint of another model",
            [&] { EnforceSameParameters(tensors, workspace, net); });
  // State that the file lacks belongs to other weights.
  for (const std::string& name : workspace.Names()) {
    if (IsOurs(name) && name != kRandomStateBlob && !io::IsNote(name))
      workspace.MutableBlob(name).Clear();
  }
  std::set<std::string> given;
  for (auto& [name, tensor] : tensors) {
    workspace.Feed(name, std::move(tensor));
    workspace.MutableBlob(name).set_is_parameter(!IsOurs(name));
    given.insert(name);
  }
  transform::FeedMergedWeights(net, std::move(given), workspace);
}

}  // namespace doppio
