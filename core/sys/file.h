// Whole files. Every error names the path.

#ifndef DOPPIO_CORE_SYS_FILE_H_
#define DOPPIO_CORE_SYS_FILE_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "doppio/core/export.h"

namespace doppio {

// In lower case, with its dot: ".npy". Empty if there is none.
DOPPIO_EXPORT std::string Extension(const std::string& path);

// Throws unless `path` is a regular file.
DOPPIO_EXPORT int64_t FileSize(const std::string& path);

// Refuses a file of more than `most_bytes` without reading it.
DOPPIO_EXPORT std::string ReadFile(const std::string& path, int64_t most_bytes);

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
                             std::initializer_list<std::string_view> pieces);

// The plain write that a callback of ReplaceFile may use.
DOPPIO_EXPORT void FillTemporary(
    const std::string& temporary,
    std::initializer_list<std::string_view> pieces);

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_FILE_H_
