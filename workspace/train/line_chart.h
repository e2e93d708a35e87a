#ifndef DOPPIO_WORKSPACE_TRAIN_LINE_CHART_H_
#define DOPPIO_WORKSPACE_TRAIN_LINE_CHART_H_

#include <array>
#include <string>
#include <vector>

namespace doppio::train {

struct Curve {
  std::string name;
  std::vector<std::array<double, 2>> points;
};

// An SVG with one or more panels above each other, each with one or two curves.
// A panel of positive values that span more than a factor of 20, and lie mostly
// near the bottom, has a logarithmic axis. Points that are not finite are left
// out.
std::string LineChart(const std::vector<std::vector<Curve>>& panels,
                      const std::string& x_name);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_LINE_CHART_H_
