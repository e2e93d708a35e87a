#include "doppio/workspace/io/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/sys/memory.h"

namespace doppio::io {

ByteStream::ByteStream(Source source, int64_t most_bytes)
    : source_(std::move(source)), most_bytes_(most_bytes) {}

ByteStream ByteStream::Open(const std::string& path, int64_t file_size) {
  const std::shared_ptr<gzFile_s> file(gzopen(path.c_str(), "rbe"), gzclose);
  DOPPIO_ENFORCE(file != nullptr, ErrorCode::kFile, "cannot read the file: {}",
                 std::strerror(errno));
  gzbuffer(file.get(), 1 << 17);
  const auto read = [file](void* to, int64_t bytes) -> int64_t {
    const int count = gzread(file.get(), to, static_cast<unsigned>(bytes));
    int status = Z_OK;
    gzerror(file.get(), &status);
    DOPPIO_ENFORCE(status != Z_ERRNO, ErrorCode::kFile,
                   "cannot read the file: {}", std::strerror(errno));
    DOPPIO_ENFORCE(status == Z_OK, "the gzip data is {}",
                   status == Z_BUF_ERROR ? "cut short" : "damaged");
    return count;
  };
  const int64_t ratio = gzdirect(file.get()) ? 1 : kBestDeflateRatio;
  return {read, CheckedMul(file_size, ratio)};
}

int64_t ByteStream::Read(void* to, int64_t bytes) {
  constexpr int64_t kPiece = 1 << 30;  // zlib counts in ints.
  int64_t done = 0;
  while (done < bytes) {
    const int64_t count =
        source_(static_cast<char*>(to) + done, std::min(bytes - done, kPiece));
    if (count == 0) break;
    done += count;
  }
  most_bytes_ -= done;
  return done;
}

std::string ByteStream::ReadUpTo(int64_t bytes) {
  std::string text(bytes, '\0');
  text.resize(Read(text.data(), bytes));
  return text;
}

int64_t ByteStream::SkipUpTo(int64_t bytes) {
  std::string piece(1 << 18, '\0');
  int64_t done = 0;
  while (const int64_t count =
             Read(piece.data(), std::min(bytes - done, std::ssize(piece)))) {
    done += count;
  }
  return done;
}

std::string ByteStream::ReadHeader(int64_t bytes) {
  std::string header = ReadUpTo(bytes);
  DOPPIO_ENFORCE(std::ssize(header) == bytes, "the header is cut short");
  return header;
}

Tensor ByteStream::ReadElements(const StoredType& type, const Shape& shape) {
  const DType dtype = type.dtype;
  const int64_t bytes = CheckedMul(shape.size(), SizeOf(dtype));
  const auto enforce = [&](bool fits, std::string_view but) {
    DOPPIO_ENFORCE(fits, "the header promises {} {} in {} bytes, but {}", dtype,
                   shape, bytes, but);
  };
  enforce(bytes <= most_bytes_, "the data is cut short");
  Tensor tensor = DecodeElements(type, shape, [&](void* to) {
    enforce(Read(to, bytes) == bytes, "the data is cut short");
  });
  // Reaching the end is also what verifies a checksum.
  enforce(ReadUpTo(1).empty(), "more data follows");
  return tensor;
}

std::string Inflate(const std::string& path, int64_t file_size,
                    int64_t most_bytes) {
  // Only inflating tells the size: gzip's own field is modulo 4 GiB.
  const int64_t size =
      ByteStream::Open(path, file_size).SkipUpTo(most_bytes + 1);
  DOPPIO_ENFORCE(
      size <= most_bytes,
      "the file inflates to more than its format's limit of {} bytes",
      most_bytes);
  EnforceFitsInMemory(size);
  return ByteStream::Open(path, file_size).ReadUpTo(size);
}

}  // namespace doppio::io
