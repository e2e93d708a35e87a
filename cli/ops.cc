#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/workspace/inspect/manual.h"

DEFINE_bool(markdown, false, "Print the whole manual as Markdown.");

namespace doppio::cli {
namespace {

int ShowOperators(const Operands& operands) {
  const Registry& registry = DefaultRegistry();
  DOPPIO_ENFORCE(!FLAGS_markdown || (!FLAGS_json && operands.empty()),
                 "--markdown goes with neither --json nor a TYPE");
  if (!FLAGS_output.empty()) {
    DOPPIO_ENFORCE(FLAGS_markdown, "--output needs --markdown");
    WriteManual(registry, FLAGS_output);
    return 0;
  }
  std::string text;
  if (FLAGS_markdown) {
    text = ManualAsMarkdown(registry);
  } else if (FLAGS_json) {
    text =
        ManualAsJson(registry, operands.empty() ? registry.Names() : operands);
  } else if (operands.empty()) {
    text = OperatorList(registry);
  } else {
    text = ManualAsText(registry.Get(operands[0]));
  }
  fmt::print("{}", text);
  return 0;
}

const Registration kOps({
    .name = "ops",
    .operands = "[TYPE]",
    .least_operands = 0,
    .most_operands = 1,
    .summary = "Lists the operators by family, or shows one's manual.",
    .example = "doppio ops Cholesky",
    .flags = {"json", "markdown",
              "output: With --markdown, a folder for an index and a page for "
              "each family."},
    .run = ShowOperators,
});

}  // namespace
}  // namespace doppio::cli
