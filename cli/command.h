// What the subcommands share. Each is a file that defines its own flags with
// gflags and has one Registration.

#ifndef DOPPIO_CLI_COMMAND_H_
#define DOPPIO_CLI_COMMAND_H_

#include <fmt/core.h>
#include <gflags/gflags.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

DECLARE_string(input);
DECLARE_string(params);
DECLARE_string(init);
DECLARE_string(fetch);
DECLARE_string(output);
DECLARE_string(output_params);
DECLARE_string(device);
DECLARE_string(loss);
DECLARE_string(id);
DECLARE_int32(threads);
DECLARE_int64(iters);
DECLARE_int64(seed);
DECLARE_bool(json);
DECLARE_bool(optimize);

namespace doppio::cli {

using Operands = std::vector<std::string>;

struct Command {
  std::string_view name;
  std::string_view operands;  // As its help shows them: "NET", "[TYPE...]".
  size_t least_operands, most_operands;
  std::string_view summary;
  std::string_view example;
  // The flags that it takes, beside --plugin and --help. "output: Where the net
  // goes." gives a shared flag a description for this command.
  std::vector<std::string_view> flags;
  // Returns the exit status, or throws an Error.
  int (*run)(const Operands& operands);
};

struct Registration {
  explicit Registration(Command command);
};
const std::vector<Command>& Commands();

// For text that quotes names from files, which may hold escape codes.
template <class... Args>
void Print(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}",
             PrintableLines(fmt::format(format, std::forward<Args>(args)...)));
}

// Whether the flag was on the command line.
bool WasGiven(const char* flag);
// The items of "a,b", of which "" has none.
std::vector<std::string> SplitList(std::string_view list);

// The items of a list such as "a.npz,X=x.npy,y=t.csv[a,b]".
std::vector<TensorFile> ListedFiles(std::string_view list);
// The names in a list such as `id,"Name, first"`.
std::vector<std::string> ListedColumns(std::string_view list);

// The flag for an option of Fit or Predict.
std::string FlagOfOption(std::string_view option);

// From --device, DOPPIO_DEVICE, --threads and --optimize.
NetOptions OptionsFromFlags();

// From --loss, --optimizer and the other flags of `train` that shape a step.
TrainingOptions TrainingOptionsFromFlags();

// From --params, --init, --input, --fetch and --seed.
LoadOptions LoadOptionsFromFlags();

// --fetch, or else the net's own.
std::vector<std::string> OutputNames(const NetDef& net);

// Prints the tensors, or writes them to --output.
void DeliverOutputs(NamedTensors tensors);

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_COMMAND_H_
