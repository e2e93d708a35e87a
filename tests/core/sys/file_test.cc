#include "doppio/core/sys/file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "doppio/tests/temporary_folder.h"

static bool next_close_fails = false;

// In place of the C library's, to fail as NFS does when its disk is full.
extern "C" int close(int descriptor) {
  const auto result = static_cast<int>(syscall(SYS_close, descriptor));
  if (!std::exchange(next_close_fails, false)) return result;
  errno = ENOSPC;
  return -1;
}

namespace doppio {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

TEST(File, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  const std::string path = folder.Put("a", "old");
  const auto fail_halfway = [](const std::string& temporary) {
    FillTemporary(temporary, {"half"});
    Fail("no room");
  };
  EXPECT_EQ(ErrorOf([&] { ReplaceFile(path, fail_halfway); }),
            path + ": no room");
  EXPECT_EQ(ReadFile(path, 10), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(File, AKilledWriterLeavesNothingEither) {
  const TemporaryFolder folder;
  const int nameless = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (nameless < 0) GTEST_SKIP() << "this file system names every file";
  close(nameless);
  const std::string path = folder.Put("a", "old");
  const auto die_halfway = [](const std::string& temporary) {
    FillTemporary(temporary, {"half"});
    raise(SIGKILL);
  };
  EXPECT_EXIT(ReplaceFile(path, die_halfway), testing::KilledBySignal(SIGKILL),
              "");
  EXPECT_EQ(ReadFile(path, 10), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(File, ReplacingKeepsLinksAndPermissions) {
  const TemporaryFolder folder;
  const std::string path = folder.Put("a", "old");
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, private_file);
  fs::create_symlink("a", folder / "link");
  WriteFile(folder / "link", {"n", "", "ew"});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(ReadFile(path, 10), "new");
  EXPECT_EQ(fs::status(path).permissions(), private_file);
}

TEST(File, ErrorsNameThePathAndTheCause) {
  const TemporaryFolder folder;
  EXPECT_THAT(ErrorOf([&] { ReadFile(folder / "a", 10); }),
              HasSubstr("/a: cannot read the file: No such file"));
  EXPECT_THAT(ErrorOf([&] { ReadFile(folder.path(), 10); }),
              HasSubstr("a folder"));
  EXPECT_THAT(ErrorOf([&] { ReadFile(folder.Put("a", "123"), 2); }),
              HasSubstr("3 bytes"));
  EXPECT_THAT(ErrorOf([&] { WriteFile(folder / "no/b", {}); }),
              HasSubstr("no/b: cannot write the file: No such file"));
  EXPECT_THAT(ErrorOf([&] { WriteFile(folder.path(), {}); }),
              HasSubstr("not a regular file"));
}

TEST(File, ADanglingLinkIsFollowed) {
  const TemporaryFolder folder;
  fs::create_directory(folder / "runs");
  fs::create_symlink("runs/latest", folder / "link");
  fs::create_symlink("7", folder / "runs/latest");
  WriteFile(folder / "link", {"new"});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_TRUE(fs::is_symlink(folder / "runs/latest"));
  EXPECT_EQ(ReadFile(folder / "runs/7", 10), "new");

  fs::create_symlink("loop", folder / "loop");
  fs::create_symlink("no/folder", folder / "lost");
  for (const char* name : {"loop", "lost"}) {
    EXPECT_THAT(ErrorOf([&] { WriteFile(folder / name, {"new"}); }),
                HasSubstr("cannot write the file"));
    EXPECT_TRUE(fs::is_symlink(folder / name));
  }
}

TEST(File, ReplacingKeepsTheOwnerAndTheGroup) {
  const TemporaryFolder folder;
  const std::string path = folder.Put("a", "old");
  if (chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "it takes root";
  ASSERT_EQ(chmod(path.c_str(), 0440), 0);
  WriteFile(path, {"new"});
  struct stat status = {};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, 1234);
  EXPECT_EQ(status.st_gid, 5678);
  EXPECT_EQ(status.st_mode & 0777, 0440);
}

TEST(File, AFailedCloseLeavesTheOldFile) {
  const TemporaryFolder folder;
  const std::string path = folder.Put("a", "old");
  for (const bool while_filling : {true, false}) {
    const auto write = [&](const std::string& temporary) {
      next_close_fails = while_filling;
      FillTemporary(temporary, {"new"});
      next_close_fails = !while_filling;
    };
    EXPECT_THAT(ErrorOf([&] { ReplaceFile(path, write); }),
                HasSubstr("cannot write the file: No space left"));
    EXPECT_EQ(ReadFile(path, 10), "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  }
}

}  // namespace
}  // namespace doppio
