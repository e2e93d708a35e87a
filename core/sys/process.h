// Other programs.

#ifndef DOPPIO_CORE_SYS_PROCESS_H_
#define DOPPIO_CORE_SYS_PROCESS_H_

#include <spawn.h>

#include <functional>
#include <string>
#include <vector>

namespace doppio {

struct ProgramEnd {
  int start_error = 0;  // An errno, if it could not be started.
  int status = -1;      // As waitpid gives it.
};

// Runs a program from the PATH, with no shell, and waits for it. `redirect`
// says what its streams are.
ProgramEnd RunProgram(
    std::vector<std::string> words,
    const std::function<void(posix_spawn_file_actions_t*)>& redirect);

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_PROCESS_H_
