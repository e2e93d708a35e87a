#ifndef DOPPIO_WORKSPACE_IO_BYTE_STREAM_H_
#define DOPPIO_WORKSPACE_IO_BYTE_STREAM_H_

#include <cstdint>
#include <functional>
#include <string>

#include "doppio/core/internal/stored_type.h"

namespace doppio::io {

// Deflate spends at least two bits on a run of at most 258 bytes.
inline constexpr int64_t kBestDeflateRatio = 1032;

// The bytes of a file or of an archive's entry, read once from the start.
class ByteStream {
 public:
  // Gives up to `bytes` bytes and their number, 0 at the end. Throws.
  using Source = std::function<int64_t(void* to, int64_t bytes)>;

  // The source cannot hold more than `most_bytes`, which is what lets a false
  // header be refused before anything is allocated.
  ByteStream(Source source, int64_t most_bytes);

  // A file, which may be compressed with gzip.
  static ByteStream Open(const std::string& path, int64_t file_size);

  // Shorter only at the end of the stream.
  std::string ReadUpTo(int64_t bytes);
  // Discards as many bytes, and returns how many there were.
  int64_t SkipUpTo(int64_t bytes);
  // Throws if the stream ends first.
  std::string ReadHeader(int64_t bytes);
  // Throws unless these elements are exactly what is left.
  Tensor ReadElements(const StoredType& type, const Shape& shape);

 private:
  int64_t Read(void* to, int64_t bytes);

  Source source_;
  int64_t most_bytes_;
};

// All that a gzip file holds. More than `most_bytes` are refused before the
// memory is taken.
std::string Inflate(const std::string& path, int64_t file_size,
                    int64_t most_bytes);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_BYTE_STREAM_H_
