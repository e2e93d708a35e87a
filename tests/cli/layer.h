#ifndef DOPPIO_TESTS_CLI_LAYER_H_
#define DOPPIO_TESTS_CLI_LAYER_H_

#include <string>
#include <vector>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {

// The folder holds y = x·w as net.pbtxt, with x.csv and w.npz.
class LayerTest : public ProgramTest {
 protected:
  LayerTest() {
    folder_.Put("net.pbtxt",
                R"(op { type: "Dense" input: ["x", "w"] output: "y" })");
    folder_.Put("x.csv", "1,2\n3,4\n");
    WriteTensors(folder_ / "w.npz",
                 {{"w", Tensor::Of<float>({2, 1}, {1, 10})}});
  }

  // The one output of a command that takes --output.
  std::vector<float> Result(const std::string& command) const {
    Doppio(command + " --output result.npy");
    return ReadTensor(folder_ / "result.npy").ToVector<float>();
  }
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_CLI_LAYER_H_
