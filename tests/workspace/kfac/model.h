#ifndef DOPPIO_TESTS_WORKSPACE_KFAC_MODEL_H_
#define DOPPIO_TESTS_WORKSPACE_KFAC_MODEL_H_

#include <string>
#include <vector>

#include "doppio/core/internal/text.h"
#include "doppio/core/random.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/kfac/tags.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// A net under construction, with random float64 tensors for it.
struct TestModel {
  Tensor Draw(const Shape& shape, double scale) {
    Tensor tensor(DType::kFloat64, shape);
    for (double& x : tensor.values<double>())
      x = scale * Random(7).Normal(draws++);
    return tensor.Cast(dtype);
  }
  std::string Data(const std::string& name, const Shape& shape) {
    workspace.Feed(name, Draw(shape, 1));
    return name;
  }
  std::string Weight(const std::string& name, const Shape& shape,
                     double scale = 0.3) {
    workspace.FeedParameter(name, Draw(shape, scale));
    return name;
  }
  // By default the output gets a new name.
  std::string Op(const std::string& type,
                 const std::vector<std::string>& inputs,
                 const Arguments& args = {}, std::string output = "") {
    if (output.empty()) output = "t" + std::to_string(net.op_size());
    *net.add_op() = MakeOperator(type, inputs, {output}, args);
    return output;
  }
  void SquaredError(const std::string& y, const std::string& target,
                    const std::string& reduction = "AveragedLoss") {
    Op(reduction, {Op("SquaredL2Distance", {y, target})}, {}, "loss");
  }
  std::vector<double> Numbers(const std::string& name) const {
    return workspace.Fetch(name).Cast(DType::kFloat64).ToVector<double>();
  }

  DType dtype = DType::kFloat64;
  Workspace workspace;
  NetDef net;
  uint64_t draws = 0;
};

// A line for each: its kind, parameters, factors, pieces and reason.
inline std::vector<std::string> Blocks(const TestModel& m) {
  std::vector<std::string> lines;
  for (const CurvatureBlock& block :
       TagNet(m.net, m.workspace, "loss").blocks) {
    lines.push_back(
        fmt::format("{} {}", block.kind_name(), Join(block.parameters)));
    for (const int64_t order : block.factors)
      lines.back() += fmt::format(" {}", order);
    if (block.pieces > 1) lines.back() += fmt::format(" x{}", block.pieces);
    if (!block.reason.empty()) lines.back() += ": " + block.reason;
  }
  return lines;
}

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_KFAC_MODEL_H_
