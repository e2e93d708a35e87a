#include "doppio/workspace/paths.h"

#include <climits>
#include <filesystem>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio {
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

}  // namespace

void EnforceWritable(const std::string& path) {
  struct Abandoned {};
  try {
    ReplaceFile(path, [](const std::string&) { throw Abandoned(); });
  } catch (const Abandoned&) {
    // All but the contents went well.
  }
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent) || Destination(a) == Destination(b);
}

std::vector<std::string> ExternalDataFiles(const std::string& onnx_path) {
  onnx::file::Model model;
  DOPPIO_ENFORCE(model.ParseFromString(ReadFile(onnx_path, INT_MAX)),
                 "{}: this is not an ONNX model, or it is cut short",
                 onnx_path);
  std::set<std::string> files;
  const auto add = [&](const onnx::file::Tensor& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location")
        files.insert(fs::path(onnx_path).parent_path() / entry.value());
    }
  };
  for (const auto& tensor : model.graph().initializer()) add(tensor);
  for (const auto& node : model.graph().node()) {
    for (const auto& attribute : node.attribute()) add(attribute.t());
  }
  return {files.begin(), files.end()};
}

}  // namespace doppio
