#include "doppio/core/sys/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <filesystem>
#include <locale>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/core/sys/memory.h"
#include "doppio/core/sys/page_heap.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

void EnforceSuccess(bool success, std::string_view action) {
  DOPPIO_ENFORCE(success, ErrorCode::kFile, "cannot {} the file: {}", action,
                 std::strerror(errno));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags, mode_t mode = 0)
      : number_(open(path.c_str(), flags | O_CLOEXEC, mode)) {}
  ~Descriptor() {
    if (is_open()) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }

  int Release() { return std::exchange(number_, -1); }

  // For a file that was written. NFS may report a full disk only now.
  void Close() { EnforceSuccess(close(Release()) == 0, "write"); }

 private:
  int number_;
};

// As far as the process and the file system allow: only root can give a file
// away, and FAT has no owners.
void CopyOwnerAndPermissions(const fs::path& from, const struct stat& old,
                             int to) {
  constexpr char kAcl[] = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  const int64_t size = getxattr(from.c_str(), kAcl, acl.data(), acl.size());
  if (size > 0) {
    fsetxattr(to, kAcl, acl.data(), size, 0);
  } else {
    fremovexattr(to, kAcl);  // The folder's default.
  }
  mode_t mode = old.st_mode & 0777;
  const bool kept_group = fchown(to, old.st_uid, old.st_gid) == 0 ||
                          fchown(to, -1, old.st_gid) == 0;
  // Another group gets no more than everyone had.
  if (!kept_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(to, mode);
}

// A file in the making. Where the file system allows, it has no name until it
// is whole, so that a killed process leaves nothing to fill the disk.
class Temporary {
 public:
  Temporary(const fs::path& folder, mode_t mode)
      : name_(folder / fmt::format(".doppio-{}-{:08x}.tmp", getpid(),
                                   std::random_device()())),
        file_(std::in_place, folder, O_TMPFILE | O_WRONLY, mode) {
    // Not by way of "self", since a child process may do the writing.
    std::error_code error;
    path_ =
        fs::canonical("/proc/self", error) / fmt::format("fd/{}", file_->get());
    if (file_->is_open() && !error && Descriptor(path_, O_WRONLY).is_open())
      return;
    path_ = name_;
    file_.emplace(name_, O_WRONLY | O_CREAT | O_EXCL, mode);
    EnforceSuccess(file_->is_open(), "write");
  }
  ~Temporary() { unlink(name_.c_str()); }

  const std::string& path() const { return path_; }

  // `old` is null if there is no file to replace.
  void Become(const fs::path& target, const struct stat* old) {
    EnforceSuccess(fsync(file_->get()) == 0, "write");
    // A link cannot replace a file, so a nameless one takes two steps.
    EnforceSuccess(
        path_ == name_ || linkat(AT_FDCWD, path_.c_str(), AT_FDCWD,
                                 name_.c_str(), AT_SYMLINK_FOLLOW) == 0,
        "write");
    if (old) CopyOwnerAndPermissions(target, *old, file_->get());
    file_->Close();
    EnforceSuccess(rename(name_.c_str(), target.c_str()) == 0, "write");
  }

 private:
  std::string name_, path_;
  std::optional<Descriptor> file_;
};

// The file that opening `path` for writing would reach, or create.
fs::path FollowLinks(fs::path path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code no_link;
    const fs::path next = fs::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

void EnforceRegular(const struct stat& status) {
  DOPPIO_ENFORCE(
      S_ISREG(status.st_mode), "this is {}",
      S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
}

}  // namespace

std::string Extension(const std::string& path) {
  std::string extension = fs::path(path).extension();
  for (char& c : extension) c = std::tolower(c, std::locale::classic());
  return extension;
}

int64_t FileSize(const std::string& path) {
  return InContext(path, [&] {
    struct stat status = {};
    EnforceSuccess(stat(path.c_str(), &status) == 0, "read");
    EnforceRegular(status);
    return status.st_size;
  });
}

std::string ReadFile(const std::string& path, int64_t most_bytes) {
  return InContext(path, [&] {
    const InputFile file(path, most_bytes);
    EnforceFitsInMemory(file.size());
    std::string bytes(file.size(), '\0');
    file.Read({0, file.size(), bytes.data()});
    return bytes;
  });
}

InputFile::InputFile(const std::string& path, int64_t most_bytes) {
  // Opening a pipe or a device may wait, or have effects.
  struct stat status = {};
  EnforceSuccess(stat(path.c_str(), &status) == 0, "read");
  EnforceRegular(status);
  Descriptor file(path, O_RDONLY);
  EnforceSuccess(file.is_open() && fstat(file.get(), &status) == 0, "read");
  DOPPIO_ENFORCE(status.st_size <= most_bytes,
                 "the file has {} bytes, and its format's limit is {}",
                 status.st_size, most_bytes);
  size_ = status.st_size;
  modified_ = status.st_mtim;
  descriptor_ = file.Release();
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::Read(const Piece& piece) const {
  for (int64_t done = 0; done < piece.bytes;) {
    const int64_t count =
        pread(descriptor_, static_cast<char*>(piece.to) + done,
              piece.bytes - done, piece.offset + done);
    if (count < 0 && errno == EINTR) continue;
    EnforceSuccess(count >= 0, "read");
    DOPPIO_ENFORCE(count > 0, "the file shrank while it was being read");
    done += count;
  }
}

void InputFile::Read(std::span<const Piece> pieces, int threads) const {
  // A thread fills whole huge pages. If two wanted one, each would clear it.
  const auto page_of = [](const void* address) {
    return reinterpret_cast<uintptr_t>(address) / kHugePageBytes;
  };
  std::vector<std::vector<Piece>> pages;
  int64_t total = 0;
  for (Piece rest : pieces) {
    total += rest.bytes;
    while (rest.bytes > 0) {
      const auto used = static_cast<int64_t>(
          reinterpret_cast<uintptr_t>(rest.to) % kHugePageBytes);
      const int64_t bytes = std::min(rest.bytes, kHugePageBytes - used);
      if (pages.empty() || page_of(pages.back()[0].to) != page_of(rest.to))
        pages.emplace_back();
      pages.back().push_back({rest.offset, bytes, rest.to});
      rest = {rest.offset + bytes, rest.bytes - bytes,
              static_cast<char*>(rest.to) + bytes};
    }
  }
  // Less is not worth starting threads for.
  const Context ctx = {.threads = total > 2 * kHugePageBytes ? threads : 1};
  std::atomic<size_t> next = 0;
  ParallelTeam(ctx, static_cast<double>(total), [&](const Team&) {
    for (size_t i = next++; i < pages.size(); i = next++) {
      for (const Piece& piece : pages[i]) Read(piece);
    }
  });
}

void InputFile::EnforceUnchanged() const {
  struct stat now = {};
  EnforceSuccess(fstat(descriptor_, &now) == 0, "read");
  DOPPIO_ENFORCE(now.st_size == size_ &&
                     now.st_mtim.tv_sec == modified_.tv_sec &&
                     now.st_mtim.tv_nsec == modified_.tv_nsec,
                 ErrorCode::kFile, "the file changed while it was being read");
}

std::string_view AsText(std::string_view bytes) {
  DOPPIO_ENFORCE(bytes.find('\0') == std::string_view::npos,
                 "the file is UTF-16 or binary; save it as UTF-8 text");
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kMark)) bytes.remove_prefix(kMark.size());
  return bytes;
}

void ReplaceFile(const std::string& path,
                 const std::function<void(const std::string&)>& write) {
  InContext(path, [&] {
    // This also refuses a loop of links, and one that may not be followed.
    struct stat old = {};
    const bool exists = stat(path.c_str(), &old) == 0;
    EnforceSuccess(exists || errno == ENOENT, "write");
    // A link stays a link: the file behind it is what is made or replaced.
    const fs::path target = FollowLinks(fs::path(".") / path);
    if (exists) {
      DOPPIO_ENFORCE(S_ISREG(old.st_mode), "this is not a regular file");
      EnforceSuccess(access(target.c_str(), W_OK) == 0, "write");
    }

    // The old contents may be private, so until it is whole the new file is.
    Temporary temporary(target.parent_path(), exists ? 0600 : 0666);
    write(temporary.path());
    temporary.Become(target, exists ? &old : nullptr);
    // The file is in place by now, and not every folder can be synced.
    const Descriptor folder(target.parent_path(), O_RDONLY);
    if (folder.is_open()) fsync(folder.get());
  });
}

void WriteFile(const std::string& path,
               const std::vector<std::string_view>& pieces) {
  ReplaceFile(path, [&](const std::string& temporary) {
    FillTemporary(temporary, pieces);
  });
}

void FillTemporary(const std::string& temporary,
                   const std::vector<std::string_view>& pieces) {
  Descriptor file(temporary, O_WRONLY | O_TRUNC);
  EnforceSuccess(file.is_open(), "write");
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const int64_t count = write(file.get(), piece.data(), piece.size());
      EnforceSuccess(count >= 0, "write");
      piece.remove_prefix(count);
    }
  }
  file.Close();
}

}  // namespace doppio
