// Finds the subcommand, sets its flags, and turns an error into status 1.

#include <glog/logging.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>
#include <set>

#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/log.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/operators/files.h"

DEFINE_string(plugin, "", "Libraries with more operators: a.so,b.so.");
DEFINE_bool(file_operators, false,
            "Let nets read and replace files, with Load and Save.");

namespace doppio::cli {
namespace {

struct Flag {
  std::string name;
  std::string description;
  gflags::CommandLineFlagInfo info;
};

std::vector<Flag> FlagsOf(const Command& command) {
  std::vector<std::string_view> entries = command.flags;
  entries.emplace_back("plugin");
  entries.emplace_back("file_operators");
  entries.emplace_back(
      "v: 1 says why a net is prepared, what is fused, and what is left to the "
      "host.");
  std::vector<Flag> flags;
  for (const std::string_view entry : entries) {
    const size_t colon = entry.find(": ");
    Flag& flag = flags.emplace_back(Flag{std::string(entry.substr(0, colon))});
    flag.info = gflags::GetCommandLineFlagInfoOrDie(flag.name.c_str());
    flag.description = colon == std::string_view::npos
                           ? flag.info.description
                           : std::string(entry.substr(colon + 2));
    std::ranges::replace(flag.name, '_', '-');
  }
  return flags;
}

void PrintOverview() {
  fmt::print("Doppio runs and trains nets of operators.\n\n");
  for (const Command& command : Commands()) {
    fmt::print("  doppio {:<10}{}\n", command.name, command.summary);
  }
  fmt::print("\n`doppio COMMAND --help` says more.\n");
}

void PrintHelp(const Command& command) {
  fmt::print("doppio {} {}\n{}\n\n", command.name, command.operands,
             command.summary);
  for (const Flag& flag : FlagsOf(command)) {
    const std::string& preset = flag.info.default_value;
    const bool shown = !preset.empty() && preset != "0" && preset != "false";
    fmt::print("  --{:<18}{}{}\n", flag.name, flag.description,
               !shown                       ? ""
               : flag.info.type == "double" ? fmt::format(" [{}]", stod(preset))
                                            : " [" + preset + "]");
  }
  fmt::print("\nExample:\n  {}\n", command.example);
}

const Command& FindCommand(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : Commands()) {
    if (command.name == name) return command;
    names.emplace_back(command.name);
  }
  Fail("there is no command \"{}\"{}\nThe commands are {}.", name,
       Suggestion(name, names), Join(names));
}

// Sets the flags, and returns the other words.
Operands Parse(const Command& command, const std::vector<std::string>& words) {
  const std::vector<Flag> flags = FlagsOf(command);
  std::set<std::string> seen;
  Operands operands;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.size() < 2 || word[0] != '-') {
      operands.push_back(word);
      continue;
    }
    const size_t start = word[1] == '-' ? 2 : 1, equals = word.find('=');
    std::string name = word.substr(start, equals - start);
    std::ranges::replace(name, '_', '-');
    const auto flag = std::ranges::find(flags, name, &Flag::name);
    if (flag == flags.end()) {
      std::vector<std::string> names;
      for (const Flag& known : flags) names.push_back("--" + known.name);
      Fail("`doppio {}` has no flag --{}{}", command.name, name,
           Suggestion("--" + name, names));
    }
    DOPPIO_ENFORCE(seen.insert(name).second,
                   "--{} is given twice; separate several items with commas",
                   name);
    std::string value = "true";
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (flag->info.type != "bool") {
      DOPPIO_ENFORCE(i + 1 < words.size() && !words[i + 1].starts_with("--"),
                     "--{} needs a value", name);
      value = words[++i];
    }
    DOPPIO_ENFORCE(
        !gflags::SetCommandLineOption(flag->info.name.c_str(), value.c_str())
             .empty(),
        "--{} takes {}, got \"{}\"", name,
        flag->info.type == "bool"     ? "true or false"
        : flag->info.type == "double" ? "a number"
                                      : "an integer",
        value);
  }
  DOPPIO_ENFORCE(operands.size() >= command.least_operands,
                 "`doppio {}` needs {}, as in\n  {}", command.name,
                 command.operands, command.example);
  DOPPIO_ENFORCE(operands.size() <= command.most_operands,
                 "`doppio {}` does not expect \"{}\"", command.name,
                 operands[command.most_operands]);
  return operands;
}

int Main(std::vector<std::string> words) {
  const auto is_help = [](const std::string& word) {
    return word == "--help" || word == "-h";
  };
  if (words.empty() || is_help(words[0]) || words[0] == "help") {
    if (words.size() > 1) {
      PrintHelp(FindCommand(words[1]));
    } else {
      PrintOverview();
    }
    return 0;
  }
  if (words[0] == "--version") {
    fmt::print("doppio {}\n", DOPPIO_VERSION);
    return 0;
  }
  const Command& command = FindCommand(words[0]);
  words.erase(words.begin());
  if (std::ranges::any_of(words, is_help)) {
    PrintHelp(command);
    return 0;
  }
  const Operands operands = Parse(command, words);
  StartLogging(FLAGS_v);
  Registry& registry = DefaultRegistry();
  registry = FLAGS_file_operators
                 ? WithFileOperators(registry)
                 : WithoutFileOperators(registry, "give --file-operators=true");
  for (const std::string& path : SplitList(FLAGS_plugin)) LoadPlugin(path);
  return command.run(operands);
}

}  // namespace
}  // namespace doppio::cli

int main(int argc, char** argv) {
  // A closed pipe or a limit on file size is an error, not a signal.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = doppio::cli::Main({argv + 1, argv + argc});
    DOPPIO_ENFORCE(std::fflush(stdout) == 0, "cannot write the output");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("doppio: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "doppio: %s\n",
                 doppio::PrintableLines(error.what()).c_str());
  }
  return 1;
}
