#include "doppio/workspace/train/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"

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

void LoadCheckpoint(Workspace& workspace, const std::string& path) {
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
  for (auto& [name, tensor] : tensors) {
    workspace.Feed(name, std::move(tensor));
    workspace.MutableBlob(name).set_is_parameter(!IsOurs(name));
  }
}

}  // namespace doppio
