// Tensors as files. The path's extension, in any case, names the format. Every
// error names the path, and a file is written whole or not at all.

#ifndef DOPPIO_WORKSPACE_IO_TENSOR_FILES_H_
#define DOPPIO_WORKSPACE_IO_TENSOR_FILES_H_

#include <string>
#include <utility>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Whether the format holds several tensors with their names: .npz and
// .safetensors.
DOPPIO_EXPORT bool IsArchive(const std::string& path);

// A file whose tensors are to become blobs.
struct DOPPIO_EXPORT TensorFile {
  // `name`, or else "x" for "data/x.npy" and for "x.csv.gz".
  std::string BlobName() const;

  // For a file with one tensor. An archive brings its own names.
  std::string name = {};
  std::string path;
};

// From .npy or a text table (.csv, .tsv, .txt), either of which may have .gz
// appended, or from IDX, plain or gzip, under any other name. A table is
// float32. "t.csv[a,c:f]" gives those columns as int64 or float64, and
// "t.csv[a]:int32" in that type: see docs/tables.md.
DOPPIO_EXPORT Tensor ReadTensor(const std::string& path);

// From an archive, in its order.
DOPPIO_EXPORT NamedTensors ReadTensors(const std::string& path);

// To .npy, and to an archive. The tensors are on the host.
DOPPIO_EXPORT void WriteTensor(const std::string& path, const Tensor& tensor);
DOPPIO_EXPORT void WriteTensors(const std::string& path,
                                const NamedTensors& tensors);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_IO_TENSOR_FILES_H_
