#include "doppio/workspace/io/mapped_npy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"

namespace doppio::io {

std::unique_ptr<MappedNpy> MappedNpy::Open(const std::string& path) {
  if (Extension(path) != ".npy") return nullptr;
  std::unique_ptr<MappedNpy> file(new MappedNpy);
  file->path_ = path;
  file->size_ = FileSize(path);
  if (file->size_ == 0) return nullptr;
  InContext(path, [&] { file->Map(); });
  return file->elements_ ? std::move(file) : nullptr;
}

MappedNpy::~MappedNpy() {
  if (bytes_) munmap(bytes_, size_);
  if (descriptor_ >= 0) close(descriptor_);
}

void MappedNpy::Map() {
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  void* const mapping = descriptor_ < 0 ? MAP_FAILED
                                        : mmap(nullptr, size_, PROT_READ,
                                               MAP_SHARED, descriptor_, 0);
  DOPPIO_ENFORCE(mapping != MAP_FAILED, ErrorCode::kFile,
                 "cannot read the file: {}", std::strerror(errno));
  bytes_ = static_cast<char*>(mapping);
  std::string_view rest(bytes_, size_);
  if (rest.starts_with("\x1F\x8B")) return;
  ByteStream stream(
      [&](void* to, int64_t bytes) -> int64_t {
        const size_t count = rest.copy(static_cast<char*>(to), bytes);
        rest.remove_prefix(count);
        return count;
      },
      size_);
  layout_ = ReadNpyHeader(stream);
  const int64_t promised =
      CheckedMul(layout_.shape.size(), SizeOf(layout_.type.dtype));
  DOPPIO_ENFORCE(promised == std::ssize(rest),
                 "the header promises {} in {} bytes, but {}",
                 type().ToString(), promised,
                 promised > std::ssize(rest) ? "the data is cut short"
                                             : "more data follows");
  elements_ = rest.data();
  // Reading ahead pays only if what it brings in can stay.
  if (size_ > sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE))
    madvise(bytes_, size_, MADV_RANDOM);
}

void MappedNpy::CopyRows(std::span<const int64_t> rows, char* to) const {
  const Shape& shape = layout_.shape;
  const int64_t element = SizeOf(layout_.type.dtype),
                width = shape.From(1).size();
  if (!layout_.fortran_order) {
    for (const int64_t row : rows)
      to = std::copy_n(elements_ + row * width * element, width * element, to);
    return;
  }
  // The first axis varies fastest, so each place in a row is a column.
  std::array<int64_t, Shape::kMaxRank> strides = {};
  for (int a = 1; a < shape.rank(); ++a) strides[a] = shape.First(a).size();
  for (int64_t place = 0; place < width; ++place) {
    int64_t column = 0, rest = place;
    for (int a = shape.rank() - 1; a > 0; rest /= shape[a--])
      column += rest % shape[a] * strides[a];
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::copy_n(elements_ + (column + rows[i]) * element, element,
                  to + (i * width + place) * element);
    }
  }
}

void MappedNpy::ReleasePages() const { madvise(bytes_, size_, MADV_DONTNEED); }

void MappedNpy::ReadRows(std::span<const int64_t> rows, Tensor& batch) const {
  // A page past the file's new end would be a signal.
  struct stat status = {};
  DOPPIO_ENFORCE(fstat(descriptor_, &status) == 0 && status.st_size == size_,
                 "{}: the file has changed its size while in use", path_);
  const StoredType& stored = layout_.type;
  const TensorType wanted = {stored.dtype,
                             layout_.shape.With(0, std::ssize(rows))};
  if (stored.big_endian || stored.dtype == DType::kBool) {
    batch = DecodeElements(stored, wanted.shape, [&](void* to) {
      CopyRows(rows, static_cast<char*>(to));
    });
    return;
  }
  batch.Reset(wanted);
  CopyRows(rows, static_cast<char*>(batch.raw()));
}

}  // namespace doppio::io
