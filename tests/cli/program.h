#ifndef DOPPIO_TESTS_CLI_PROGRAM_H_
#define DOPPIO_TESTS_CLI_PROGRAM_H_

#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "doppio/tests/temporary_folder.h"

namespace doppio {

// Runs `doppio` in a folder of its own.
class ProgramTest : public testing::Test {
 protected:
  // Returns what it printed, and expects this exit status.
  std::string Doppio(const std::string& arguments, int status = 0) const {
    return Finish(Start(arguments), status, arguments);
  }

  // The same in two halves.
  pid_t Start(const std::string& arguments) const {
    folder_.Put("printed", "");
    std::string shell = "sh", flag = "-c";
    std::string line =
        fmt::format("cd '{}' && exec {} '{}/doppio' {} >>printed 2>&1",
                    folder_.path(), launcher_, DOPPIO_BINARY_DIR, arguments);
    char* words[] = {shell.data(), flag.data(), line.data(), nullptr};
    pid_t process = 0;
    DOPPIO_ENFORCE(
        posix_spawnp(&process, "sh", nullptr, nullptr, words, environ) == 0,
        "cannot start a shell");
    return process;
  }
  std::string Finish(pid_t process, int status,
                     const std::string& arguments = "") const {
    int result = -1;
    waitpid(process, &result, 0);
    std::string printed = Read("printed");
    EXPECT_TRUE(WIFEXITED(result) && WEXITSTATUS(result) == status)
        << launcher_ << " doppio " << arguments << "\n"
        << printed;
    return printed;
  }

  // Gives up after a minute.
  void WaitUntilItPrints(const std::string& text) const {
    for (int i = 0; i < 6000; ++i) {
      if (Read("printed").find(text) != std::string::npos) return;
      usleep(10000);
    }
    ADD_FAILURE() << "no \"" << text << "\" in " << Read("printed");
  }

  std::string Read(const std::string& name) const {
    return ReadFile(folder_ / name, 1 << 26);
  }

  TemporaryFolder folder_;
  std::string launcher_;  // A command that runs the program.
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_CLI_PROGRAM_H_
