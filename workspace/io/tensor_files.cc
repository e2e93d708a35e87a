#include "doppio/workspace/io/tensor_files.h"

#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/column_values.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/table_path.h"

namespace doppio {
namespace {

// With no net to ask, they get the type that keeps all their digits.
Tensor ReadColumns(const io::TablePath& path, std::string bytes) {
  const io::NamedTable table(std::move(bytes));
  const io::NamedTable::Columns columns = table.Choose(*path.columns);
  const std::optional<DType> stated = io::StatedType(path.type);
  const auto kind = io::ContentOf(table, columns).kind;
  DOPPIO_ENFORCE(kind != io::ColumnContent::kText && path.type != "text",
                 "\"{}\" is text, which has classes only in the data that a "
                 "model is trained on or predicts from",
                 *path.columns);
  const DType exact =
      kind == io::ColumnContent::kIntegers ? DType::kInt64 : DType::kFloat64;
  Tensor tensor = io::ColumnNumbers(table, columns, stated.value_or(exact),
                                    /*may_round=*/stated.has_value());
  if (table.Has(io::Unquoted(*path.columns))) tensor.Reshape({table.rows()});
  return tensor;
}

}  // namespace

std::string io::ReadTableFile(const std::string& file) {
  constexpr int64_t kLargestTable = int64_t{16} << 30;
  if (Extension(file) != ".gz") return ReadFile(file, kLargestTable);
  const int64_t size = FileSize(file);
  return InContext(file, [&] { return Inflate(file, size, kLargestTable); });
}

std::string TensorFile::BlobName() const {
  if (!name.empty()) return name;
  return std::filesystem::path(io::WithoutGzip(io::ParseTablePath(path).file))
      .stem();
}

bool IsArchive(const std::string& path) {
  return Extension(path) == ".npz" || Extension(path) == ".safetensors";
}

Tensor ReadTensor(const std::string& path) {
  const io::TablePath table = io::ParseTablePath(path);
  const std::string extension = Extension(io::WithoutGzip(table.file));
  if (io::IsTable(table.file)) {
    std::string bytes = io::ReadTableFile(table.file);
    return InContext(table.file, [&] {
      return table.columns ? ReadColumns(table, std::move(bytes))
                           : io::ParseTable(AsText(bytes), extension == ".csv");
    });
  }
  const int64_t size = FileSize(path);
  DOPPIO_ENFORCE(!IsArchive(path),
                 "{}: this is an archive of named tensors, not one tensor",
                 path);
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
    return Extension(path) == ".npz" ? io::ReadNpz(path)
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
