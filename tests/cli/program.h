#ifndef DOPPIO_TESTS_CLI_PROGRAM_H_
#define DOPPIO_TESTS_CLI_PROGRAM_H_

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "doppio/tests/temporary_folder.h"

namespace doppio {

// Runs `doppio` in a folder of its own.
class ProgramTest : public testing::Test {
 protected:
  // Returns what it printed, and expects this exit status.
  std::string Doppio(const std::string& arguments, int status = 0) const {
    const std::string line =
        fmt::format("cd '{}' && '{}/doppio' {} >printed 2>&1", folder_.path(),
                    DOPPIO_BINARY_DIR, arguments);
    const int result = std::system(line.c_str());
    std::string printed = Read("printed");
    EXPECT_TRUE(WIFEXITED(result) && WEXITSTATUS(result) == status)
        << "doppio " << arguments << "\n"
        << printed;
    return printed;
  }
  std::string Read(const std::string& name) const {
    return ReadFile(folder_ / name, 1 << 26);
  }

  TemporaryFolder folder_;
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_CLI_PROGRAM_H_
