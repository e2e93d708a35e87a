#include "doppio/operators/kernels/byte_panels.h"

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/team_grid.h"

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
  const TeamGrid grid = TeamGrid::Cheapest(team, [&](int down, int across) {
    const double m = CeilDiv(rows, down), n = CeilDiv(panels, across);
    return m * n + m * row_cost + n * panel_cost;
  });
  first_row = grid.rows.Begin(rows);
  end_row = grid.rows.End(rows);
  first_panel = grid.cols.Begin(panels);
  end_panel = grid.cols.End(panels);
}

}  // namespace doppio::kernels
