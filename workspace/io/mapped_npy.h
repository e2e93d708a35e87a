#ifndef DOPPIO_WORKSPACE_IO_MAPPED_NPY_H_
#define DOPPIO_WORKSPACE_IO_MAPPED_NPY_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "doppio/workspace/io/formats.h"

namespace doppio::io {

// A .npy file that stays on disk, so it may be larger than memory. Every error
// names the path.
class MappedNpy {
 public:
  // Null for a file of another format, or one compressed with gzip.
  static std::unique_ptr<MappedNpy> Open(const std::string& path);
  ~MappedNpy();

  // As ReadTensor would give it.
  TensorType type() const { return {layout_.type.dtype, layout_.shape}; }

  // Makes `batch` those rows, which must exist.
  void ReadRows(std::span<const int64_t> rows, Tensor& batch) const;
  // Stops the pages read so far from counting as the process's memory.
  void ReleasePages() const;

 private:
  MappedNpy() = default;
  void Map();
  void CopyRows(std::span<const int64_t> rows, char* to) const;

  std::string path_;
  NpyLayout layout_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  char* bytes_ = nullptr;
  const char* elements_ = nullptr;
};

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_MAPPED_NPY_H_
