// NumPy's .npz: a zip archive with a NAME.npy for each tensor.

#include <zip.h>

#include <memory>
#include <unordered_set>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/zip_sink.h"

namespace doppio::io {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::string_view kSuffix = ".npy";

// libzip reports the system's failures and a damaged archive in the same way.
ErrorCode CodeOf(const zip_error_t* error) {
  if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
    return ErrorCode::kOutOfMemory;
  return zip_error_system_type(error) == ZIP_ET_SYS ? ErrorCode::kFile
                                                    : ErrorCode::kInvalid;
}

[[noreturn]] void FailToOpen(int code) {
  DOPPIO_ENFORCE(code != ZIP_ER_NOZIP,
                 "this is not a .npz archive, or it is cut short");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  const ErrorCode kind = CodeOf(&error);
  zip_error_fini(&error);
  Fail(kind, "cannot open the archive: {}", reason);
}

Archive Open(const std::string& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (!archive) FailToOpen(code);
  return archive;
}

void EnforceSuccess(bool success, zip_t* archive) {
  DOPPIO_ENFORCE(success, CodeOf(zip_get_error(archive)), "{}",
                 zip_strerror(archive));
}

Tensor ReadEntry(zip_t* archive, const zip_stat_t& entry) {
  const bool deflated = entry.comp_method == ZIP_CM_DEFLATE;
  DOPPIO_ENFORCE(deflated || entry.comp_method == ZIP_CM_STORE,
                 "zip method {} is not read, only stored and deflated entries",
                 entry.comp_method);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  EnforceSuccess(file != nullptr, archive);
  const auto read = [&](void* to, int64_t bytes) {
    const int64_t count = zip_fread(file.get(), to, bytes);
    DOPPIO_ENFORCE(count >= 0, CodeOf(zip_file_get_error(file.get())),
                   "the entry is damaged: {}", zip_file_strerror(file.get()));
    return count;
  };
  ByteStream stream(
      read,
      std::min<uint64_t>(entry.size,
                         entry.comp_size * (deflated ? kBestDeflateRatio : 1)));
  return ReadNpy(stream);
}

// The pieces must last until the archive is closed.
void AddEntry(zip_t* archive, const std::string& name,
              std::initializer_list<std::string_view> pieces) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view piece : pieces) {
    auto* data = reinterpret_cast<uint8_t*>(const_cast<char*>(piece.data()));
    if (!piece.empty()) fragments.push_back({data, piece.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(),
                                                    fragments.size(), 0);
  EnforceSuccess(source != nullptr, archive);
  const int64_t index = zip_file_add(archive, name.c_str(), source, 0);
  if (index < 0) zip_source_free(source);
  // A fixed date gives equal tensors equal files.
  constexpr uint16_t kFirstDayOf1980 = 1 << 5 | 1;
  EnforceSuccess(
      index >= 0 &&
          zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
          zip_file_set_dostime(archive, index, 0, kFirstDayOf1980, 0) == 0,
      archive);
}

// Or a small archive could fill the memory before it is refused.
void EnforceEntriesFit(zip_t* archive, int64_t file_size) {
  const uint64_t most = CheckedMul(file_size, kBestDeflateRatio);
  uint64_t total = 0;
  zip_stat_t entry;
  for (int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    EnforceSuccess(zip_stat_index(archive, i, 0, &entry) == 0, archive);
    total = std::min(total + std::min<uint64_t>(entry.size, most), most);
  }
  EnforceFitsInMemory(static_cast<int64_t>(total));
}

NamedTensors ReadEntries(const Archive& archive, int64_t file_size) {
  EnforceEntriesFit(archive.get(), file_size);
  NamedTensors tensors;
  std::unordered_set<std::string> names;
  uint64_t unclaimed = file_size;  // So that entries cannot share their bytes.
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    // libzip would take a name with a control character for CP437.
    EnforceSuccess(
        zip_stat_index(archive.get(), i, ZIP_FL_ENC_RAW, &entry) == 0,
        archive.get());
    std::string name = entry.name;
    if (name.ends_with('/')) continue;  // A folder.
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    DOPPIO_ENFORCE(names.insert(name).second, "\"{}\" is there twice", name);
    DOPPIO_ENFORCE(entry.comp_size <= unclaimed,
                   "\"{}\" claims more bytes than the archive holds", name);
    unclaimed -= entry.comp_size;
    tensors.emplace_back(name, InContext(entry.name, [&] {
                           return ReadEntry(archive.get(), entry);
                         }));
  }
  return tensors;
}

}  // namespace

NamedTensors ReadNpz(const std::string& path, int64_t file_size) {
  DOPPIO_ENFORCE(file_size > 0, "the file is empty");
  return ReadEntries(Open(path, ZIP_RDONLY), file_size);
}

NamedTensors ParseNpz(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source =
      zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  const Archive archive(
      source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr,
      zip_discard);
  const int code = zip_error_code_zip(&error);
  zip_error_fini(&error);
  if (archive) return ReadEntries(archive, std::ssize(bytes));
  zip_source_free(source);
  FailToOpen(code);
}

void WriteNpz(const std::string& temporary, const NamedTensors& tensors) {
  if (tensors.empty()) {  // libzip would remove the file.
    return FillTemporary(temporary, {"PK\5\6", std::string(18, '\0')});
  }
  std::vector<std::string> headers;
  headers.reserve(tensors.size());
  std::vector<Tensor> widened(tensors.size());
  std::unordered_set<std::string_view> names;
  Archive archive(CreateArchiveIn(temporary), zip_discard);
  for (const auto& [name, tensor] : tensors) {
    DOPPIO_ENFORCE(names.insert(name).second, "\"{}\" is there twice", name);
    DOPPIO_ENFORCE(name.find('\0') == std::string::npos &&
                       name.size() + kSuffix.size() <= UINT16_MAX,
                   "an archive cannot hold the name \"{:.80}\"", name.c_str());
    const Tensor& array = ForNumPy(tensor, widened[headers.size()]);
    headers.push_back(NpyHeader(array.type()));
    AddEntry(archive.get(), name + std::string(kSuffix),
             {headers.back(), NpyElements(array)});
  }
  EnforceSuccess(zip_close(archive.get()) == 0, archive.get());
  static_cast<void>(archive.release());  // Closing has freed it.
}

}  // namespace doppio::io
