// NumPy's .npz: a zip archive with a NAME.npy for each tensor.

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/core/sys/memory.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/zip_reader.h"
#include "doppio/workspace/io/zip_writer.h"

namespace doppio::io {
namespace {

constexpr std::string_view kSuffix = ".npy";

// Or a small archive could fill the memory before it is refused.
void EnforceEntriesFit(const std::vector<zip::Entry>& entries,
                       int64_t file_size) {
  const uint64_t most = CheckedMul(file_size, kBestDeflateRatio);
  uint64_t total = 0;
  for (const zip::Entry& entry : entries)
    total = std::min(total + std::min(entry.size, most), most);
  EnforceFitsInMemory(static_cast<int64_t>(total));
}

NamedTensors ReadEntries(const zip::Archive& archive) {
  DOPPIO_ENFORCE(archive.size > 0, "the file is empty");
  const std::vector<zip::Entry> entries = zip::ReadDirectory(archive);
  EnforceEntriesFit(entries, archive.size);
  NamedTensors tensors;
  std::unordered_set<std::string> names;
  for (const zip::Entry& entry : entries) {
    std::string name = entry.name;
    if (name.ends_with('/')) continue;  // A folder.
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    DOPPIO_ENFORCE(names.insert(name).second, "\"{}\" is there twice", name);
    tensors.emplace_back(name, InContext(entry.name, [&] {
                           ByteStream stream = zip::OpenEntry(archive, entry);
                           return ReadNpy(stream);
                         }));
  }
  return tensors;
}

}  // namespace

NamedTensors ReadNpz(const std::string& path) {
  const InputFile file(path);
  return ReadEntries(
      {file.size(), [&](const InputFile::Piece& piece) { file.Read(piece); }});
}

NamedTensors ParseNpz(std::string_view bytes) {
  return ReadEntries({std::ssize(bytes), [&](const InputFile::Piece& piece) {
                        bytes.copy(static_cast<char*>(piece.to), piece.bytes,
                                   piece.offset);
                      }});
}

void WriteNpz(const std::string& temporary, const NamedTensors& tensors) {
  std::vector<Tensor> widened(tensors.size());
  std::unordered_set<std::string_view> names;
  zip::Writer archive;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    DOPPIO_ENFORCE(names.insert(name).second, "\"{}\" is there twice", name);
    DOPPIO_ENFORCE(name.find('\0') == std::string::npos &&
                       name.size() + kSuffix.size() <= UINT16_MAX,
                   "an archive cannot hold the name \"{:.80}\"", name.c_str());
    const Tensor& array = ForNumPy(tensor, widened[i]);
    archive.Add(name + std::string(kSuffix), NpyHeader(array.type()),
                NpyElements(array));
  }
  FillTemporary(temporary, archive.Finish());
}

}  // namespace doppio::io
