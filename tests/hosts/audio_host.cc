// audio_host LIBRARY: loads the shared library as a plugin's host does, warms a
// session, and counts what a new thread's calls allocate. It is built without
// exceptions.

#include <dlfcn.h>

#include <cstdio>
#include <string_view>
#include <thread>

#include "doppio/tests/count_allocations.h"
#include "doppio/workspace/c_api.h"

namespace {

// It has each kind of step that keeps something for its thread: a product with
// packed weights, one with scratch memory, and a loop that polls.
constexpr std::string_view kNet = R"(
  op { type: "FC" input: ["h", "w", "b"] output: "h" }
  op { type: "Conv" input: ["x", "x"] output: "energy" arg { name: "kernel" i: 3 } }
  op { type: "ConstantFill" output: "go" arg { name: "shape" ints: 1 }
       arg { name: "dtype" i: 5 } arg { name: "value" i: 1 } }
  op { type: "While" input: "go" arg { name: "loop_net" n {
         op { type: "Tanh" input: "h" output: "h" }
         op { type: "Not" input: "go" output: "go" } } } }
  external_output: ["energy", "h"]
  declaration { name: "h" data_type: FLOAT dims: [1, 64] })";
constexpr std::string_view kWeights = R"(
  op { type: "XavierFill" output: "w" arg { name: "shape" ints: [64, 64] } }
  op { type: "XavierFill" output: "b" arg { name: "shape" ints: [64] } })";

}  // namespace

#define DOPPIO_LOOK_UP(name) \
  const auto name = reinterpret_cast<decltype(&::name)>(dlsym(library, #name))

int main(int /*argc*/, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) {
    std::puts(dlerror());
    return 1;
  }
  DOPPIO_LOOK_UP(doppio_load_bytes);
  DOPPIO_LOOK_UP(doppio_session_new);
  DOPPIO_LOOK_UP(doppio_session_run);
  DOPPIO_LOOK_UP(doppio_last_error);

  const doppio_carry carry = {"h", "h"};
  doppio_session* session =
      doppio_session_new(doppio_load_bytes(kNet.data(), kNet.size(),
                                           kWeights.data(), kWeights.size(), 1),
                         &carry, 1, nullptr, 0);
  float samples[2 * 3 * 3] = {};
  const doppio_tensor x = {"x", samples, DOPPIO_FLOAT32, 4, {1, 2, 3, 3}};
  if (doppio_session_run(session, nullptr, 0) != -1 ||
      doppio_session_run(session, &x, 1) != 0) {
    std::puts(doppio_last_error());
    return 1;
  }

  int status = 0;
  int64_t in_calls = 0, in_a_failure = 0;
  std::thread([&] {
    in_calls = AllocationsIn([&] {
      for (int call = 0; call < 10000; ++call)
        status |= doppio_session_run(session, &x, 1);
    });
    in_a_failure = AllocationsIn([&] { doppio_session_run(session, &x, 0); });
  }).join();
  std::printf("%ld allocations in the calls, and %ld in one that fails\n",
              in_calls, in_a_failure);
  return status == 0 && in_calls == 0 && in_a_failure > 0 ? 0 : 1;
}
