#ifndef DOPPIO_TESTS_TEMPORARY_FOLDER_H_
#define DOPPIO_TESTS_TEMPORARY_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"

namespace doppio {

// An empty folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder()
      : path_(std::filesystem::temp_directory_path() / "doppio-test-XXXXXX") {
    DOPPIO_ENFORCE(mkdtemp(path_.data()) != nullptr, "cannot make {}", path_);
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const {
    return path_ + "/" + name;
  }

  // Returns the new file's path.
  std::string Put(const std::string& name, std::string_view bytes) const {
    WriteFile(*this / name, {bytes});
    return *this / name;
  }

 private:
  std::string path_;
};

// The message of the Error that `body` throws.
template <class Body>
std::string ErrorOf(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace doppio

#endif  // DOPPIO_TESTS_TEMPORARY_FOLDER_H_
