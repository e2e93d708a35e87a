#include "doppio/core/sys/process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

namespace doppio {

ProgramEnd RunProgram(
    std::vector<std::string> words,
    const std::function<void(posix_spawn_file_actions_t*)>& redirect) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  redirect(&actions);
  pid_t child = 0;
  ProgramEnd end = {posix_spawnp(&child, arguments[0], &actions, nullptr,
                                 arguments.data(), environ)};
  posix_spawn_file_actions_destroy(&actions);
  if (end.start_error != 0) return end;
  while (waitpid(child, &end.status, 0) < 0 && errno == EINTR) {
  }
  return end;
}

}  // namespace doppio
