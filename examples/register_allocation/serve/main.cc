// Serves the policy as a compiler would: one decision at a time, on one thread,
// from buffers that are used again. It does so with the generated class, by the
// calls that LLVM makes, and then with the runtime. It checks each answer
// against the trainer's, and times it from the copying of the features to the
// slot.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/net.h"
#include "eviction.h"

namespace {

using doppio::NamedTensors;
using doppio::Tensor;

constexpr int kDecisions = 50000;

// `buffer` says where the policy reads a feature.
void Time(const char* name, const NamedTensors& observations,
          const std::function<void*(size_t feature)>& buffer,
          const std::function<int64_t()>& decide) {
  const Tensor expected = doppio::ReadTensor(POLICY_FOLDER "/actions.npy");
  std::vector<double> microseconds(kDecisions);
  int different = 0;
  for (int i = 0; i < kDecisions; ++i) {
    const int64_t row = i % expected.size();
    const auto start = std::chrono::steady_clock::now();
    for (size_t feature = 0; feature < observations.size(); ++feature) {
      const Tensor& all = observations[feature].second;
      const int64_t bytes = all.bytes() / expected.size();
      std::memcpy(buffer(feature),
                  static_cast<const char*>(all.raw()) + row * bytes, bytes);
    }
    const int64_t slot = decide();
    microseconds[i] = std::chrono::duration<double, std::micro>(
                          std::chrono::steady_clock::now() - start)
                          .count();
    different += slot != expected.data<int64_t>()[row];
  }
  std::ranges::sort(microseconds);
  fmt::print(
      "{}: median {:.1f} us, 99.9th percentile {:.1f} us, and {} of {} "
      "decisions are not the trainer's\n",
      name, microseconds[kDecisions / 2],
      microseconds[kDecisions - kDecisions / 1000], different, kDecisions);
  // A batch may round differently, and so break a near tie the other way.
  DOPPIO_ENFORCE(different <= kDecisions / 500, "that is too many");
}

void ServeCompiled(const NamedTensors& observations) {
  const auto model = std::make_unique<regalloc::EvictionModel>();
  std::vector<void*> buffers;
  for (const auto& [name, all] : observations)
    buffers.push_back(model->arg_data(model->LookupArgIndex("feed_" + name)));
  const auto* const slot = static_cast<const int64_t*>(
      model->result_data(model->LookupResultIndex("fetch_action")));
  Time(
      "Compiled", observations, [&](size_t i) { return buffers[i]; },
      [&] {
        DOPPIO_ENFORCE(model->Run(), "{}", model->error());
        return *slot;
      });
}

void ServeByRuntime(const NamedTensors& observations) {
  doppio::Workspace workspace;
  doppio::Net net(workspace,
                  doppio::LoadModel(workspace, POLICY_FOLDER "/inference.pbtxt",
                                    POLICY_FOLDER "/weights.npz"),
                  {.outputs = {"action"}, .threads = 1});
  std::vector<doppio::Blob*> inputs;
  for (const auto& [name, all] : observations) {
    workspace.Feed(name, Tensor(all.dtype(), all.shape().With(0, 1)));
    inputs.push_back(&workspace.MutableBlob(name));
  }
  Time(
      "Runtime", observations,
      [&](size_t i) { return inputs[i]->mutable_tensor().raw(); },
      [&] {
        net.Run();
        return *workspace.Get("action").data<int64_t>();
      });
}

}  // namespace

int main() try {
  const NamedTensors observations =
      doppio::ReadTensors(POLICY_FOLDER "/observations.npz");
  ServeCompiled(observations);
  ServeByRuntime(observations);
  return 0;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
