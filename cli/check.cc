#include "doppio/workspace/check/check.h"

#include <filesystem>
#include <limits>

#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/check/option_names.h"

DEFINE_int64(seeds, 1, "How many seeds to try, from --seed on.");
DEFINE_string(
    checks, "",
    "Only these, of complete,contract,reference,device,gradient,second.");
DEFINE_int64(
    projections, 0,
    "For a large net: check derivatives along only so many directions.");

namespace doppio::cli {
namespace {

CheckOptions CheckOptionsFromFlags() {
  CheckOptions options = {.first_seed = FLAGS_seed,
                          .seeds = FLAGS_seeds,
                          .failure_folder = FLAGS_output.empty()
                                                ? TemporaryFailureFolder()
                                                : FLAGS_output,
                          .projections = FLAGS_projections};
  if (WasGiven("checks"))
    options.checks = ChecksNamed(SplitList(FLAGS_checks), "--checks");
  const bool is_c = FLAGS_device == GeneratedCDevice().name;
  for (const char* flag : {"plugin", "device", "threads"}) {
    std::string value;
    if (WasGiven(flag) && gflags::GetCommandLineOption(flag, &value)) {
      options.replay_flags += fmt::format(
          "{}--{} '{}'", options.replay_flags.empty() ? "" : " ", flag, value);
    }
  }
  if (is_c) FLAGS_device = CpuDevice().name;  // For an init net.
  const NetOptions net_options = OptionsFromFlags();
  if (net_options.threads > 0) options.threads = net_options.threads;
  if (WasGiven("device")) {
    CompareCpuWith(is_c ? GeneratedCDevice() : *net_options.device,
                   WasGiven("checks"), options);
  }
  return options;
}

std::vector<CheckReport> Reports(const Operands& operands) {
  const CheckOptions options = CheckOptionsFromFlags();
  const Registry& registry = *options.registry;
  const bool is_path = operands.size() == 1 && !registry.Find(operands[0]);
  std::error_code error;
  const bool is_folder =
      is_path && std::filesystem::is_directory(operands[0], error);
  if (is_path && !is_folder && !Extension(operands[0]).empty()) {
    Workspace workspace;
    const NetDef net =
        LoadModel(workspace, operands[0], LoadOptionsFromFlags());
    return {CheckNet(net, workspace, OutputNames(net), options)};
  }
  for (const char* flag : {"input", "params", "init", "fetch", "projections"}) {
    DOPPIO_ENFORCE(!WasGiven(flag), "--{} is for checking a net", flag);
  }
  if (is_folder) return {ReplayCheck(operands[0], options)};
  for (const std::string& type : operands) registry.Get(type);
  std::vector<CheckReport> reports;
  for (const auto& type : operands.empty() ? registry.Names() : operands) {
    reports.push_back(CheckOperator(type, options));
  }
  return reports;
}

int RunCheck(const Operands& operands) {
  const std::vector<CheckReport> reports = Reports(operands);
  fmt::print("{}", FLAGS_json ? ReportsAsJson(reports)
                              : PrintableLines(ReportsAsText(reports)));
  std::fflush(stdout);
  DOPPIO_ENFORCE(Passed(reports), "the check did not pass");
  return 0;
}

const Registration kCheck({
    .name = "check",
    .operands = "[TYPE... | NET | FOLDER]",
    .least_operands = 0,
    .most_operands = std::numeric_limits<size_t>::max(),
    .summary = "Tests operators or a net, or replays a failure.",
    .example = "doppio check Cholesky TTContraction --seeds 20",
    .flags =
        {"seed: The first seed for sizes and values.", "seeds", "checks",
         "json", "output: For failures' files, if not a temporary folder.",
         "device: Compare the CPU with this device alone; c is compiled code.",
         "threads: The number to compare with one thread; by default 3.",
         "input", "params", "init", "fetch", "projections"},
    .run = RunCheck,
});

}  // namespace
}  // namespace doppio::cli
