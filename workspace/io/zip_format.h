// The records of a zip archive, as PKWARE's APPNOTE.TXT lays them out. An
// archive is its entries, a directory of them, and the directory's end.
//
// Doppio has its own code for them because Debian's libzip brings libcrypto and
// libbz2 into every host, and its minizip misreads zip64.

#ifndef DOPPIO_WORKSPACE_IO_ZIP_FORMAT_H_
#define DOPPIO_WORKSPACE_IO_ZIP_FORMAT_H_

#include <bit>
#include <cstdint>

namespace doppio::io::zip {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint16_t kStored = 0, kDeflated = 8;           // Methods.
inline constexpr uint16_t kEncrypted = 1, kUtf8Name = 1 << 11;  // Flags.

// A size or an offset with this value has its real one in a zip64 field.
inline constexpr uint32_t kInZip64 = UINT32_MAX;

// What both headers of an entry say.
struct [[gnu::packed]] Description {
  uint16_t version_needed, flags, method, time, date;
  uint32_t checksum, stored_size, size;
  uint16_t name_size, extra_size;
};

// The name, the extra fields and the data follow.
struct [[gnu::packed]] LocalHeader {
  static constexpr uint32_t kSignature = 0x04034b50;
  uint32_t signature = kSignature;
  Description entry;
};

// The name, the extra fields and the comment follow.
struct [[gnu::packed]] DirectoryHeader {
  static constexpr uint32_t kSignature = 0x02014b50;
  uint32_t signature = kSignature;
  uint16_t made_by;
  Description entry;
  uint16_t comment_size, disk, internal_attributes;
  uint32_t external_attributes, offset;
};

// A zip64 field goes on with 64 bits for each number that is kInZip64, in the
// order size, stored size, offset.
struct [[gnu::packed]] ExtraField {
  static constexpr uint16_t kZip64 = 1;
  uint16_t kind, size;
};

// This and a Locator come before the End, if that is too narrow.
struct [[gnu::packed]] End64 {
  static constexpr uint32_t kSignature = 0x06064b50;
  uint32_t signature = kSignature;
  uint64_t rest_size = 44;
  uint16_t made_by, version_needed;
  uint32_t disk, directory_disk;
  uint64_t entries_on_disk, entries, directory_size, directory_offset;
};

struct [[gnu::packed]] Locator {
  static constexpr uint32_t kSignature = 0x07064b50;
  uint32_t signature = kSignature;
  uint32_t disk;
  uint64_t end64_offset;
  uint32_t disks = 1;
};

// The archive's comment follows.
struct [[gnu::packed]] End {
  static constexpr uint32_t kSignature = 0x06054b50;
  uint32_t signature = kSignature;
  uint16_t disk, directory_disk, entries_on_disk, entries;
  uint32_t directory_size, directory_offset;
  uint16_t comment_size;
};

}  // namespace doppio::io::zip

#endif  // DOPPIO_WORKSPACE_IO_ZIP_FORMAT_H_
