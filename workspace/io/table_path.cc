#include "doppio/workspace/io/table_path.h"

#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/table_cells.h"

namespace doppio::io {
namespace {

bool IsTableExtension(std::string_view extension) {
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

// The first `wanted` from `start` on that is neither quoted nor in brackets.
size_t FindOutside(std::string_view text, size_t start, char wanted) {
  int depth = 0;
  size_t unclosed = kNone;  // The answer if a bracket stays open.
  bool starts_name = true;
  for (size_t i = start; i < text.size(); ++i) {
    const char c = text[i];
    if (c == wanted && depth == 0) return i;
    if (c == wanted && unclosed == kNone) unclosed = i;
    if (c == '"' && starts_name) {
      if (const size_t end = ClosingQuote(text, i); end != kNone) i = end;
    }
    depth += (c == '[') - (c == ']' && depth > 0);
    starts_name = c == ',' || c == ':' || c == '[' || (starts_name && c == ' ');
  }
  return depth > 0 ? unclosed : kNone;
}

}  // namespace

std::string WithoutGzip(const std::string& path) {
  if (Extension(path) != ".gz") return path;
  const std::string inner = std::filesystem::path(path).replace_extension();
  const std::string extension = Extension(inner);
  return IsTableExtension(extension) || extension == ".npy" ? inner : path;
}

bool IsTable(const std::string& file) {
  return IsTableExtension(Extension(WithoutGzip(file)));
}

TablePath ParseTablePath(const std::string& path) {
  std::error_code unknown;
  for (size_t open = path.find('['); open != kNone;
       open = path.find('[', open + 1)) {
    const std::string file = path.substr(0, open);
    if (!IsTable(file) || std::filesystem::exists(path, unknown)) continue;
    const size_t close = path.rfind(']');
    DOPPIO_ENFORCE(close != kNone && close > open + 1 &&
                       (close + 1 == path.size() || path[close + 1] == ':'),
                   "{} is neither FILE[COLUMNS] nor FILE[COLUMNS]:TYPE", path);
    return {file, path.substr(open + 1, close - open - 1),
            path.substr(std::min(close + 2, path.size()))};
  }
  return {path};
}

std::vector<std::string> SplitOutsideBrackets(std::string_view list,
                                              char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= list.size();) {
    const size_t end =
        std::min(FindOutside(list, start, separator), list.size());
    pieces.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string Unquoted(std::string_view text) {
  text = Trim(text);
  if (!text.starts_with('"') || ClosingQuote(text, 0) + 1 != text.size())
    return std::string(text);
  std::string name;
  for (size_t i = 1; i + 1 < text.size(); i += text[i] == '"' ? 2 : 1)
    name += text[i];
  return name;
}

}  // namespace doppio::io
