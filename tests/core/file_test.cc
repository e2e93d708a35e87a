#include "doppio/core/file.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <csignal>

#include "doppio/tests/temporary_folder.h"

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

}  // namespace
}  // namespace doppio
