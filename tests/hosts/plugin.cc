// A host's plugin that links the static library.

#include <cmath>

#include "doppio/proto/net_file.h"
#include "doppio/workspace/workspace.h"

// The largest eigenvalue of a matrix of ones, which is its order.
extern "C" int LargestEigenvalue(int order) {
  doppio::Workspace workspace;
  workspace.Feed("A",
                 doppio::Tensor::Of({order, order},
                                    std::vector<double>(order * order, 1)));
  workspace.Run(
      doppio::ParseNet(R"(op { type: "Eigh" input: "A" output: ["W", "V"] })"),
      {.threads = 2});
  return static_cast<int>(
      std::lround(workspace.Get("W").values<double>().back()));
}
