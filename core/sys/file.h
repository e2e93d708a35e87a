// Files. Every error of a function here names the path.

#ifndef DOPPIO_CORE_SYS_FILE_H_
#define DOPPIO_CORE_SYS_FILE_H_

#include <cstdint>
#include <ctime>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"

namespace doppio {

// In lower case, with its dot: ".npy". Empty if there is none.
DOPPIO_EXPORT std::string Extension(const std::string& path);

// Throws unless `path` is a regular file.
DOPPIO_EXPORT int64_t FileSize(const std::string& path);

// Refuses a file of more than `most_bytes` without reading it.
DOPPIO_EXPORT std::string ReadFile(const std::string& path, int64_t most_bytes);

// An open file that is read in pieces, from any number of threads. It copies
// rather than maps: a mapping ends the process if the file is cut short, and
// its pages count as the process's memory. Its errors do not name the path.
class DOPPIO_EXPORT InputFile {
 public:
  struct Piece {
    int64_t offset, bytes;
    void* to;
  };

  // Refuses a file of more than `most_bytes`.
  explicit InputFile(const std::string& path, int64_t most_bytes = INT64_MAX);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int64_t size() const { return size_; }  // When it was opened.

  void Read(const Piece& piece) const;
  // On so many threads, if there is enough to share.
  void Read(std::span<const Piece> pieces, int threads) const;
  // Throws if it has been written to since it was opened.
  void EnforceUnchanged() const;

 private:
  int descriptor_;
  int64_t size_;
  std::timespec modified_;
};

// UTF-8 text without its byte order mark. Throws if `bytes` are not text.
DOPPIO_EXPORT std::string_view AsText(std::string_view bytes);

// Makes or replaces a file, whole or not at all. `write` fills the temporary
// file that it is given, which then takes the place of `path`. Symbolic links
// are followed, and an old file's owner, group and permissions are kept.
DOPPIO_EXPORT void ReplaceFile(
    const std::string& path,
    const std::function<void(const std::string&)>& write);

// ReplaceFile with the pieces, one after another.
DOPPIO_EXPORT void WriteFile(const std::string& path,
                             const std::vector<std::string_view>& pieces);

// The plain write that a callback of ReplaceFile may use.
DOPPIO_EXPORT void FillTemporary(const std::string& temporary,
                                 const std::vector<std::string_view>& pieces);

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_FILE_H_
