#ifndef DOPPIO_TESTS_WORKSPACE_PASSES_NET_FIXTURE_H_
#define DOPPIO_TESTS_WORKSPACE_PASSES_NET_FIXTURE_H_

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio {

// Builds a net with drawn inputs, an operator at a time.
class NetFixture : public testing::Test {
 protected:
  void Feed(const std::string& name, const Shape& shape) {
    ws_.Feed(name, Draw({Normal(shape)}, DType::kFloat32, ++seed_)[0]);
  }
  void Weights(const std::string& name, const Shape& shape) {
    const double most = 1 / std::sqrt(shape.From(1).size());
    ws_.FeedParameter(
        name, Draw({Uniform(shape, shape.rank() > 1 ? -most : 0.5, most)},
                   DType::kFloat32, ++seed_)[0]);
  }
  void Add(const char* type, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs,
           const Arguments& args = {}) {
    ops_.push_back(MakeOperator(type, inputs, outputs, args));
  }

  // Holds the rewritten net to the one as written, and returns its steps.
  std::vector<std::string> Steps(const std::vector<std::string>& outputs) {
    const NetDef def = MakeNet(ops_, outputs);
    Workspace plain(&ws_);
    plain.Run(def, {.threads = 1, .optimize = false});
    std::vector<std::string> steps;
    for (const Device* device : Devices()) {
      for (const int threads : {1, 2, 3}) {
        Workspace ws(&ws_);
        Net net(ws, def, {.device = device, .threads = threads});
        steps.clear();
        for (const StepProfile& step : net.Profile())
          steps.push_back(step.type);
        for (const std::string& name : outputs) {
          EXPECT_LT(RelativeError(ws.Fetch(name), plain.Get(name)), 2e-5)
              << name << " on " << device->name << ", " << threads
              << " threads";
        }
      }
    }
    return steps;
  }

  // The operators that these passes alone leave.
  std::vector<std::string> After(
      std::initializer_list<void (*)(passes::Rewriter&)> chosen,
      const std::vector<std::string>& outputs) {
    Steps(outputs);
    Graph graph = ToGraph(MakeNet(ops_), ws_.registry());
    ExpandComposites(graph);
    Inference inference(graph, {});
    for (const auto& [name, value] : graph.fed) {
      if (ws_.GetBlob(name).is_parameter()) {
        inference.SetWeight(value, ws_.GetBlob(name));
      } else {
        inference.SetInput(value, ws_.Get(name).type());
      }
    }
    Values results;
    for (const std::string& name : outputs)
      inference.SetResult(results.emplace_back(graph.Last(name)));
    RemoveDeadNodes(graph, results);
    ShapeProgram program(graph, inference);
    passes::Rewriter rewriter(graph, inference, program, results);
    for (const auto pass : chosen) rewriter.Run(pass);
    std::vector<std::string> types;
    for (const Node& node : graph.nodes) types.push_back(node.type());
    return types;
  }

  // Relative to the largest element.
  static double RelativeError(const Tensor& got, const Tensor& wanted) {
    if (got.shape() != wanted.shape()) return INFINITY;
    const float *a = got.data<float>(), *b = wanted.data<float>();
    float error = 0, most = 0;
    for (int64_t i = 0; i < got.size(); ++i) {
      if (std::isnan(a[i])) return INFINITY;
      error = std::max(error, std::abs(a[i] - b[i]));
      most = std::max(most, std::abs(b[i]));
    }
    return error / most;
  }

  Workspace ws_;
  std::vector<OperatorDef> ops_;
  int seed_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_PASSES_NET_FIXTURE_H_
