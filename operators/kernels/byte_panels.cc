#include "doppio/operators/kernels/byte_panels.h"

#include <limits>

#include "doppio/core/shape.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace doppio::kernels {

bool HasByteDot([[maybe_unused]] const Device& device) {
#if defined(__x86_64__)
  if (device.instruction_set == InstructionSet::kAvx512)
    return __builtin_cpu_supports("avx512vnni");
  return device.instruction_set == InstructionSet::kAvx2 &&
         __builtin_cpu_supports("avxvnni");
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

PanelShare::PanelShare(const Team& team, int64_t rows, int64_t panels,
                       double row_cost, double panel_cost) {
  int down = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int parts = 1; parts <= team.size; ++parts) {
    if (team.size % parts != 0) continue;
    const double m = CeilDiv(rows, parts),
                 n = CeilDiv(panels, team.size / parts);
    const double cost = m * n + m * row_cost + n * panel_cost;
    if (cost < least) {
      least = cost;
      down = parts;
    }
  }
  const Team of_rows = {team.thread % down, down},
             of_panels = {team.thread / down, team.size / down};
  first_row = of_rows.Begin(rows);
  end_row = of_rows.End(rows);
  first_panel = of_panels.Begin(panels);
  end_panel = of_panels.End(panels);
}

}  // namespace doppio::kernels
