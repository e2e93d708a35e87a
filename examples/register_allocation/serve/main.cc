// Serves an exported policy as a compiler would: one decision at a time, on one
// thread, from buffers that are used again. It checks each answer against the
// trainer's, and times it from the copying of the features to the slot.
//
//   example_register_allocation_serve FOLDER

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/net.h"

namespace {

using doppio::Tensor;

constexpr int kDecisions = 50000;

void Serve(const std::string& folder) {
  doppio::Workspace workspace;
  for (auto& [name, tensor] : doppio::ReadTensors(folder + "/weights.npz"))
    workspace.FeedParameter(name, std::move(tensor));
  doppio::Net net(workspace, doppio::ReadNet(folder + "/inference.pbtxt"),
                  {.outputs = {"action"}, .threads = 1});

  const auto observations = doppio::ReadTensors(folder + "/observations.npz");
  const Tensor expected = doppio::ReadTensor(folder + "/actions.npy");
  std::vector<doppio::Blob*> inputs;
  for (const auto& [name, all] : observations) {
    DOPPIO_ENFORCE(all.shape()[0] == expected.size() && all.size() > 0,
                   "{} is {}, but there are {} actions", name, all.shape(),
                   expected.size());
    workspace.Feed(name, Tensor(all.dtype(), all.shape().With(0, 1)));
    inputs.push_back(&workspace.MutableBlob(name));
  }
  const auto decide = [&](int64_t row) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor& input = inputs[i]->mutable_tensor();
      const auto* all = static_cast<const char*>(observations[i].second.raw());
      std::memcpy(input.raw(), all + row * input.bytes(), input.bytes());
    }
    net.Run();
    return *workspace.Get("action").data<int64_t>();
  };

  decide(0);  // The first run prepares the net.
  std::vector<double> microseconds(kDecisions);
  int different = 0;
  for (int i = 0; i < kDecisions; ++i) {
    const int64_t row = i % expected.size();
    const auto start = std::chrono::steady_clock::now();
    const int64_t slot = decide(row);
    microseconds[i] = std::chrono::duration<double, std::micro>(
                          std::chrono::steady_clock::now() - start)
                          .count();
    different += slot != expected.data<int64_t>()[row];
  }
  std::ranges::sort(microseconds);
  fmt::print("{} decisions: median {:.1f} us, 99.9th percentile {:.1f} us\n",
             kDecisions, microseconds[kDecisions / 2],
             microseconds[kDecisions - kDecisions / 1000]);
  // A batch may round differently, and so break a near tie the other way.
  DOPPIO_ENFORCE(different <= kDecisions / 500,
                 "{} decisions are not the trainer's", different);
}

}  // namespace

int main(int argc, char** argv) try {
  DOPPIO_ENFORCE(argc == 2, "usage: {} FOLDER", argv[0]);
  Serve(argv[1]);
  return 0;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
