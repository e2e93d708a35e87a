#include "doppio/workspace/io/tensor_files.h"

#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/formats.h"

namespace doppio {
namespace {

bool IsTableExtension(std::string_view extension) {
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

// "x.csv" for "x.csv.gz". IDX goes by any name, so its .gz stays.
std::string WithoutGzip(const std::string& path) {
  if (Extension(path) != ".gz") return path;
  const std::string inner = std::filesystem::path(path).replace_extension();
  const std::string extension = Extension(inner);
  return IsTableExtension(extension) || extension == ".npy" ? inner : path;
}

}  // namespace

std::string TensorFile::BlobName() const {
  if (!name.empty()) return name;
  return std::filesystem::path(WithoutGzip(path)).stem();
}

bool IsArchive(const std::string& path) {
  return Extension(path) == ".npz" || Extension(path) == ".safetensors";
}

Tensor ReadTensor(const std::string& path) {
  const int64_t size = FileSize(path);
  DOPPIO_ENFORCE(!IsArchive(path),
                 "{}: this is an archive of named tensors, not one tensor",
                 path);
  const std::string extension = Extension(WithoutGzip(path));
  if (IsTableExtension(extension)) {
    constexpr int64_t kLargestTable = int64_t{16} << 30;
    const auto inflate = [&] { return io::Inflate(path, size, kLargestTable); };
    const std::string bytes = Extension(path) == ".gz"
                                  ? InContext(path, inflate)
                                  : ReadFile(path, kLargestTable);
    return InContext(path, [&] {
      return io::ParseTable(AsText(bytes), extension == ".csv");
    });
  }
  return InContext(path, [&] {
    io::ByteStream stream = io::ByteStream::Open(path, size);
    return extension == ".npy" ? io::ReadNpy(stream) : io::ReadIdx(stream);
  });
}

NamedTensors ReadTensors(const std::string& path) {
  const int64_t size = FileSize(path);
  DOPPIO_ENFORCE(IsArchive(path),
                 "{}: an archive's name must end in .npz or .safetensors",
                 path);
  return InContext(path, [&] {
    return Extension(path) == ".npz" ? io::ReadNpz(path, size)
                                     : io::ReadSafetensors(path, size);
  });
}

void WriteTensor(const std::string& path, const Tensor& tensor) {
  DOPPIO_ENFORCE(Extension(path) == ".npy",
                 "{}: the name of one tensor's file must end in .npy", path);
  Tensor widened;
  const Tensor& array = io::ForNumPy(tensor, widened);
  WriteFile(path, {io::NpyHeader(array.type()), io::NpyElements(array)});
}

void WriteTensors(const std::string& path, const NamedTensors& tensors) {
  DOPPIO_ENFORCE(IsArchive(path),
                 "{}: an archive's name must end in .npz or .safetensors",
                 path);
  ReplaceFile(path, [&](const std::string& temporary) {
    if (Extension(path) == ".npz") {
      io::WriteNpz(temporary, tensors);
    } else {
      io::WriteSafetensors(temporary, tensors);
    }
  });
}

}  // namespace doppio
