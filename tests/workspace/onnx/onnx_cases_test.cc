// ONNX's own cases, from Debian's libonnx-testdata or the folder that
// ONNX_TEST_DATA names. Each must pass or be refused. ONNX_TEST_VERBOSE=1 lists
// the reasons.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/tensors.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

Tensor ReadCaseTensor(const fs::path& folder, const char* kind, int i) {
  onnx::file::Tensor proto;
  const std::string path = folder / fmt::format("{}_{}.pb", kind, i);
  EXPECT_TRUE(proto.ParseFromString(ReadFile(path, 1 << 28))) << path;
  return onnx::TensorReader().Read(proto);
}

// With the tolerances of ONNX's own runner.
void ExpectClose(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.type().ToString(), expected.type().ToString());
  if (!IsFloat(expected.dtype())) {
    EXPECT_TRUE(actual == expected);
    return;
  }
  const auto got = actual.Cast(DType::kFloat64).ToVector<double>();
  const auto want = expected.Cast(DType::kFloat64).ToVector<double>();
  for (size_t i = 0; i < want.size(); ++i) {
    const bool close =
        std::isfinite(want[i])
            ? std::abs(got[i] - want[i]) <= 1e-7 + 1e-3 * std::abs(want[i])
            : got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
    ASSERT_TRUE(close) << "element " << i << " is " << got[i] << ", not "
                       << want[i];
  }
}

void RunCase(const fs::path& folder) {
  const auto [net, weights] = ReadOnnx(folder / "model.onnx");
  const fs::path data = folder / "test_data_set_0";
  Workspace workspace;
  for (const auto& [name, tensor] : weights)
    workspace.FeedParameter(name, tensor);
  for (int i = 0; i < net.external_input_size() - std::ssize(weights); ++i) {
    workspace.Feed(net.external_input(i), ReadCaseTensor(data, "input", i));
  }
  workspace.Run(net);
  for (int i = 0; i < net.external_output_size(); ++i) {
    ExpectClose(workspace.Fetch(net.external_output(i)),
                ReadCaseTensor(data, "output", i));
  }
}

int CountAccepted(const char* suite) {
  const char* root = std::getenv("ONNX_TEST_DATA");
  const fs::directory_iterator listing(
      fs::path(root ? root : "/usr/share/libonnx-testdata/data") / suite);
  const std::set<fs::path> cases(begin(listing), end(listing));
  int accepted = 0;
  for (const fs::path& folder : cases) {
    SCOPED_TRACE(folder.filename().string());
    try {
      RunCase(folder);
      ++accepted;
    } catch (const Error& error) {
      if (std::getenv("ONNX_TEST_VERBOSE"))
        fmt::print("{}: {}\n", folder.filename().string(), error.what());
    }
  }
  fmt::print("{}: {} of {} cases ran, and the rest were refused\n", suite,
             accepted, cases.size());
  return accepted;
}

TEST(OnnxCases, Nodes) { EXPECT_GE(CountAccepted("node"), 728); }

TEST(OnnxCases, PyTorch) {
  EXPECT_GE(
      CountAccepted("pytorch-converted") + CountAccepted("pytorch-operator"),
      117);
}

TEST(OnnxCases, Simple) { EXPECT_GE(CountAccepted("simple"), 7); }

}  // namespace
}  // namespace doppio
