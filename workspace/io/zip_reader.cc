#include "doppio/workspace/io/zip_reader.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/core/sys/memory.h"
#include "doppio/workspace/io/zip_format.h"

namespace doppio::io::zip {
namespace {

// The checksum finds so many bytes still in the cache.
constexpr uint64_t kReadPiece = 1 << 18;

void EnforceSoundDirectory(bool sound) {
  DOPPIO_ENFORCE(sound, "the archive's directory is damaged");
}

void EnforceSoundEntry(bool sound, std::string_view otherwise) {
  DOPPIO_ENFORCE(sound, "the entry is damaged: {}", otherwise);
}

bool Holds(const Archive& archive, uint64_t offset, uint64_t bytes) {
  const uint64_t size = archive.size;
  return offset <= size && bytes <= size - offset;
}

void ReadAt(const Archive& archive, uint64_t offset, uint64_t bytes, void* to) {
  archive.read({static_cast<int64_t>(offset), static_cast<int64_t>(bytes), to});
}

// False if no such record is there.
template <class Record>
bool ReadRecord(const Archive& archive, uint64_t offset, Record& record) {
  if (!Holds(archive, offset, sizeof(record))) return false;
  ReadAt(archive, offset, sizeof(record), &record);
  return record.signature == Record::kSignature;
}

std::string_view TakeBytes(std::string_view& bytes, size_t count) {
  EnforceSoundDirectory(count <= bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <class T>
T Take(std::string_view& bytes) {
  T value;
  std::memcpy(&value, TakeBytes(bytes, sizeof(T)).data(), sizeof(T));
  return value;
}

// The last End that leaves room for its comment.
uint64_t FindEnd(const Archive& archive) {
  std::string tail(std::min<size_t>(archive.size, sizeof(End) + UINT16_MAX), 0);
  const uint64_t start = archive.size - tail.size();
  ReadAt(archive, start, tail.size(), tail.data());
  for (int64_t i = std::ssize(tail) - int64_t{sizeof(End)}; i >= 0; --i) {
    std::string_view rest = std::string_view(tail).substr(i);
    const auto end = Take<End>(rest);
    if (end.signature == End::kSignature && end.comment_size <= rest.size())
      return start + i;
  }
  Fail("this is not a .npz archive, or it is cut short");
}

// In its wide form, whether the archive has that or not.
End64 ReadEnd(const Archive& archive) {
  const uint64_t offset = FindEnd(archive);
  Locator locator;
  End64 wide;
  if (offset >= sizeof(locator) &&
      ReadRecord(archive, offset - sizeof(locator), locator) &&
      ReadRecord(archive, locator.end64_offset, wide)) {
    return wide;
  }
  End end;
  EnforceSoundDirectory(ReadRecord(archive, offset, end));
  return {.disk = end.disk,
          .directory_disk = end.directory_disk,
          .entries = end.entries,
          .directory_size = end.directory_size,
          .directory_offset = end.directory_offset};
}

void ApplyExtraFields(std::string_view fields, Entry& entry) {
  // Fewer bytes are padding.
  while (fields.size() >= sizeof(ExtraField)) {
    const auto field = Take<ExtraField>(fields);
    std::string_view numbers = TakeBytes(fields, field.size);
    if (field.kind != ExtraField::kZip64) continue;
    for (uint64_t* number : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (*number == kInZip64) *number = Take<uint64_t>(numbers);
    }
  }
}

Entry TakeEntry(std::string_view& directory) {
  const auto header = Take<DirectoryHeader>(directory);
  EnforceSoundDirectory(header.signature == DirectoryHeader::kSignature);
  const Description said = header.entry;
  Entry entry = {.name = std::string(TakeBytes(directory, said.name_size)),
                 .flags = said.flags,
                 .method = said.method,
                 .checksum = said.checksum,
                 .size = said.size,
                 .stored_size = said.stored_size,
                 .offset = header.offset};
  EnforceSoundDirectory(entry.name.find('\0') == std::string::npos);
  ApplyExtraFields(TakeBytes(directory, said.extra_size), entry);
  TakeBytes(directory, header.comment_size);
  return entry;
}

// Gives an entry's data as a ByteStream::Source does.
class EntryReader {
 public:
  EntryReader(const Archive& archive, const Entry& entry, uint64_t offset)
      : archive_(archive),
        entry_(entry),
        offset_(offset),
        end_(offset + entry.stored_size) {
    if (entry.method != kDeflated) return;
    input_.resize(std::min(entry.stored_size, kReadPiece));
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~EntryReader() {
    if (entry_.method == kDeflated) inflateEnd(&stream_);
  }
  EntryReader(const EntryReader&) = delete;
  EntryReader& operator=(const EntryReader&) = delete;

  int64_t Read(Bytef* to, uint64_t bytes) {
    bytes = std::min(bytes, kReadPiece);
    bytes = entry_.method == kDeflated ? ReadDeflated(to, bytes)
                                       : ReadStored(to, bytes);
    checksum_ = crc32(checksum_, to, bytes);
    size_ += bytes;
    if (bytes == 0) {
      EnforceSoundEntry(checksum_ == entry_.checksum, "CRC error");
      EnforceSoundEntry(size_ == entry_.size,
                        "its size is not the one in the directory");
    }
    return static_cast<int64_t>(bytes);
  }

 private:
  uint64_t ReadStored(Bytef* to, uint64_t bytes) {
    bytes = std::min(bytes, end_ - offset_);
    if (bytes > 0) ReadAt(archive_, offset_, bytes, to);
    offset_ += bytes;
    return bytes;
  }

  uint64_t ReadDeflated(Bytef* to, uint64_t bytes) {
    stream_.next_out = to;
    stream_.avail_out = bytes;
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        stream_.next_in = input_.data();
        stream_.avail_in = ReadStored(input_.data(), input_.size());
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) break;
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      EnforceSoundEntry(status == Z_OK, status == Z_BUF_ERROR
                                            ? "its deflated data is cut short"
                                            : "its deflated data is invalid");
    }
    return bytes - stream_.avail_out;
  }

  const Archive& archive_;
  const Entry& entry_;
  uint64_t offset_, end_;  // Of the stored bytes that are left.
  uint64_t size_ = 0;      // Of what has been given, as is the checksum.
  uint32_t checksum_ = 0;
  std::vector<Bytef> input_;
  z_stream stream_ = {};
};

}  // namespace

std::vector<Entry> ReadDirectory(const Archive& archive) {
  const End64 end = ReadEnd(archive);
  DOPPIO_ENFORCE(end.disk == 0 && end.directory_disk == 0,
                 "an archive that is split into several files is not read");
  EnforceSoundDirectory(
      Holds(archive, end.directory_offset, end.directory_size));
  EnforceFitsInMemory(static_cast<int64_t>(end.directory_size));
  std::string directory(end.directory_size, 0);
  ReadAt(archive, end.directory_offset, directory.size(), directory.data());

  std::vector<Entry> entries;
  uint64_t unclaimed = archive.size;  // So that entries cannot share bytes.
  for (std::string_view rest = directory; !rest.empty();) {
    const Entry& entry = entries.emplace_back(TakeEntry(rest));
    DOPPIO_ENFORCE(entry.stored_size <= unclaimed,
                   "\"{}\" claims more bytes than the archive holds",
                   entry.name);
    unclaimed -= entry.stored_size;
  }
  // Writers without zip64 let the count wrap around.
  EnforceSoundDirectory(entries.size() == end.entries ||
                        entries.size() % (1 << 16) == end.entries);
  return entries;
}

ByteStream OpenEntry(const Archive& archive, const Entry& entry) {
  DOPPIO_ENFORCE(!(entry.flags & kEncrypted),
                 "the entry is encrypted; save it without a password");
  const bool deflated = entry.method == kDeflated;
  DOPPIO_ENFORCE(deflated || entry.method == kStored,
                 "zip method {} is not read, only stored and deflated entries",
                 entry.method);
  LocalHeader header;
  EnforceSoundEntry(ReadRecord(archive, entry.offset, header),
                    "its header is not where the directory says");
  const uint64_t offset = entry.offset + sizeof(header) +
                          header.entry.name_size + header.entry.extra_size;
  EnforceSoundEntry(Holds(archive, offset, entry.stored_size),
                    "it reaches past the archive's end");
  const auto reader = std::make_shared<EntryReader>(archive, entry, offset);
  const uint64_t most = CheckedMul(static_cast<int64_t>(entry.stored_size),
                                   deflated ? kBestDeflateRatio : 1);
  return {[reader](void* to, int64_t bytes) {
            return reader->Read(static_cast<Bytef*>(to), bytes);
          },
          static_cast<int64_t>(std::min(entry.size, most))};
}

}  // namespace doppio::io::zip
