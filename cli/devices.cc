#include "doppio/cli/command.h"
#include "doppio/core/error.h"

namespace doppio::cli {
namespace {

int ListDevices(const Operands&) {
  try {
    FindDevice("cuda");
  } catch (const Error&) {
    // It is not listed, and `--device cuda` says why.
  }
  for (const Device* device : Devices()) {
    fmt::print("{:<14}{}{}\n", device->name, device->description,
               device->alias.empty() ? "" : " (also " + device->alias + ")");
  }
  return 0;
}

const Registration kDevices({
    .name = "devices",
    .operands = "",
    .least_operands = 0,
    .most_operands = 0,
    .summary = "Lists the devices that work here.",
    .example = "doppio devices",
    .flags = {},
    .run = ListDevices,
});

}  // namespace
}  // namespace doppio::cli
