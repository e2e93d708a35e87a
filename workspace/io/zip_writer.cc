#include "doppio/workspace/io/zip_writer.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/io/zip_format.h"

namespace doppio::io::zip {
namespace {

constexpr uint16_t kPlainVersion = 10, kZip64Version = 45;
constexpr uint16_t kMadeOnUnix = 3 << 8 | 63;
constexpr uint32_t kFileForAll = 0100666u << 16;
constexpr uint16_t kFirstDayOf1980 = 1 << 5 | 1;

template <class Record>
void AppendRecord(std::string& bytes, const Record& record) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof(record));
}

uint32_t Narrowed(uint64_t number) {
  return std::min<uint64_t>(number, kInZip64);
}

// Holds those of the numbers that need it, and is empty if none does.
std::string Zip64Field(std::initializer_list<uint64_t> numbers) {
  std::string wide, field;
  for (const uint64_t number : numbers) {
    if (number >= kInZip64) AppendRecord(wide, number);
  }
  if (wide.empty()) return "";
  AppendRecord(field, ExtraField{ExtraField::kZip64,
                                 static_cast<uint16_t>(wide.size())});
  return field + wide;
}

// Python reads a name as CP437 unless it is marked, and refuses the archive if
// a marked one is not UTF-8.
bool NeedsUtf8Mark(std::string_view name) {
  std::string shown(name);
  bool ascii = true;
  for (char& c : shown) {
    if (c & 0x80) {
      ascii = false;
    } else {
      c = ' ';
    }
  }
  return !ascii && Printable(shown) == shown;
}

uint32_t ExtendChecksum(uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;  // A null pointer would restart it.
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()),
                 bytes.size());
}

}  // namespace

void Writer::Add(std::string_view name, std::string_view head,
                 std::string_view body) {
  const uint64_t size = head.size() + body.size();
  const std::string local_field = Zip64Field({size, size}),
                    directory_field = Zip64Field({size, size, offset_});
  Description entry = {
      .version_needed = directory_field.empty() ? kPlainVersion : kZip64Version,
      .flags = NeedsUtf8Mark(name) ? kUtf8Name : uint16_t{0},
      .method = kStored,
      .date = kFirstDayOf1980,
      .checksum = ExtendChecksum(ExtendChecksum(0, head), body),
      .stored_size = Narrowed(size),
      .size = Narrowed(size),
      .name_size = static_cast<uint16_t>(name.size()),
      .extra_size = static_cast<uint16_t>(local_field.size())};
  std::string& header = headers_.emplace_back();
  AppendRecord(header, LocalHeader{.entry = entry});
  header.append(name).append(local_field).append(head);
  pieces_.insert(pieces_.end(), {header, body});

  entry.extra_size = directory_field.size();
  AppendRecord(directory_, DirectoryHeader{.made_by = kMadeOnUnix,
                                           .entry = entry,
                                           .external_attributes = kFileForAll,
                                           .offset = Narrowed(offset_)});
  directory_.append(name).append(directory_field);
  offset_ += header.size() + body.size();
}

std::vector<std::string_view> Writer::Finish() {
  const uint64_t entries = headers_.size(), size = directory_.size();
  if (entries > UINT16_MAX || std::max(size, offset_) >= kInZip64) {
    AppendRecord(directory_, End64{.made_by = kZip64Version,
                                   .version_needed = kZip64Version,
                                   .entries_on_disk = entries,
                                   .entries = entries,
                                   .directory_size = size,
                                   .directory_offset = offset_});
    AppendRecord(directory_, Locator{.end64_offset = offset_ + size});
  }
  const uint16_t count = std::min<uint64_t>(entries, UINT16_MAX);
  AppendRecord(directory_, End{.entries_on_disk = count,
                               .entries = count,
                               .directory_size = Narrowed(size),
                               .directory_offset = Narrowed(offset_)});
  pieces_.push_back(directory_);
  return std::move(pieces_);
}

}  // namespace doppio::io::zip
