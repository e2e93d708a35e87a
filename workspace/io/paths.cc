#include "doppio/workspace/io/paths.h"

#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/table_path.h"

namespace doppio::io {
namespace {

namespace fs = std::filesystem;

// Where a write to `path` would land. weakly_canonical alone stops at a link
// whose target does not exist yet.
fs::path Destination(fs::path path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  std::error_code error;
  path = fs::absolute(path, error);
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error); ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  const fs::path canonical = fs::weakly_canonical(path, error);
  return error ? path : canonical;
}

// Throws what writing the file now would throw.
void EnforceWritable(const std::string& path) {
  struct Abandoned {};
  try {
    ReplaceFile(path, [](const std::string&) { throw Abandoned(); });
  } catch (const Abandoned&) {
    // All but the contents went well.
  }
}

}  // namespace

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent) || Destination(a) == Destination(b);
}

void EnforceSafeOutputs(
    const std::vector<FileRole>& outputs, const std::vector<FileRole>& inputs,
    const std::function<bool(size_t output, size_t input)>& may_replace) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const FileRole& output = outputs[i];
    const auto refuse = [&](const FileRole& other) {
      Fail("{} {} would replace {}, which is {}; give it another name",
           output.role, output.path, other.path, other.role);
    };
    for (size_t j = 0; j < inputs.size(); ++j) {
      std::error_code unknown;
      if (fs::equivalent(output.path, ParseTablePath(inputs[j].path).file,
                         unknown) &&
          !(may_replace && may_replace(i, j)))
        refuse(inputs[j]);
    }
    for (size_t j = 0; j < i; ++j) {
      if (IsSameFile(output.path, outputs[j].path)) refuse(outputs[j]);
    }
    EnforceWritable(output.path);
  }
}

}  // namespace doppio::io
