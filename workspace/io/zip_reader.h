#ifndef DOPPIO_WORKSPACE_IO_ZIP_READER_H_
#define DOPPIO_WORKSPACE_IO_ZIP_READER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/byte_stream.h"

namespace doppio::io::zip {

// The bytes of an archive, in a file or in memory.
struct Archive {
  int64_t size;
  // Is asked only for pieces within `size`.
  std::function<void(const InputFile::Piece&)> read;
};

// What the directory claims.
struct Entry {
  std::string name;
  uint16_t flags, method;
  uint32_t checksum;
  uint64_t size, stored_size, offset;
};

// Throws unless the stored sizes together fit in the archive.
std::vector<Entry> ReadDirectory(const Archive& archive);

// The size and the checksum are verified at the stream's end. Both arguments
// must outlive it.
ByteStream OpenEntry(const Archive& archive, const Entry& entry);

}  // namespace doppio::io::zip

#endif  // DOPPIO_WORKSPACE_IO_ZIP_READER_H_
