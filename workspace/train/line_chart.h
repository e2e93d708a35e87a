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

// An SVG. Points that are not finite are left out.
std::string LineChart(const std::vector<Curve>& curves,
                      const std::string& x_name);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_LINE_CHART_H_
