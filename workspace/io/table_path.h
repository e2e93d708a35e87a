// Paths that choose columns of a table: iris.csv[width:height,age]:float64.

#ifndef DOPPIO_WORKSPACE_IO_TABLE_PATH_H_
#define DOPPIO_WORKSPACE_IO_TABLE_PATH_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"

namespace doppio::io {

struct TablePath {
  std::string file;
  std::optional<std::string> columns = {};  // What the brackets hold.
  std::string type = {};                    // What follows their colon.
};

// "x.csv" for "x.csv.gz", and likewise for .npy. IDX goes by any name, so its
// .gz stays.
std::string WithoutGzip(const std::string& path);

// By the extension of a path that chooses no columns.
bool IsTable(const std::string& file);

// Any other path, and one that exists as it is written, is all `file`.
DOPPIO_EXPORT TablePath ParseTablePath(const std::string& path);

// The pieces between the separators that are outside square brackets and quoted
// names. An opening that is never closed counts as any other character.
DOPPIO_EXPORT std::vector<std::string> SplitOutsideBrackets(
    std::string_view list, char separator);

// The name that "a ""b""" spells. Text without quotes is only trimmed.
DOPPIO_EXPORT std::string Unquoted(std::string_view text);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_TABLE_PATH_H_
