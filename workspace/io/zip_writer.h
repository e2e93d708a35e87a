#ifndef DOPPIO_WORKSPACE_IO_ZIP_WRITER_H_
#define DOPPIO_WORKSPACE_IO_ZIP_WRITER_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::io::zip {

// Lays out an archive of stored entries. Equal entries give equal bytes.
class Writer {
 public:
  // The data is `head` and then `body`, which is not copied, and must outlive
  // the writer. The name has at most 65,535 bytes.
  void Add(std::string_view name, std::string_view head, std::string_view body);

  // The archive's bytes, which last as long as the writer. Call it once.
  std::vector<std::string_view> Finish();

 private:
  std::vector<std::string_view> pieces_;
  std::deque<std::string> headers_;  // A deque never moves them.
  std::string directory_;
  uint64_t offset_ = 0;
};

}  // namespace doppio::io::zip

#endif  // DOPPIO_WORKSPACE_IO_ZIP_WRITER_H_
