// A predictor that links only the families of operators that its net needs.
//
//   small model.pbtxt weights.npz

#include <cstdio>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/operators/families.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/workspace.h"

int main(int argc, char** argv) try {
  DOPPIO_ENFORCE(argc == 3, "usage: {} NET WEIGHTS", argv[0]);
  doppio::Registry registry;
  doppio::RegisterElementwise(registry);
  doppio::RegisterMatMul(registry);
  doppio::RegisterLoss(registry);  // For Softmax.

  doppio::Workspace weights(registry);
  for (auto& [name, tensor] : doppio::ReadTensors(argv[2]))
    weights.FeedParameter(name, std::move(tensor));
  const doppio::Predictor predictor(weights, doppio::ReadNet(argv[1]));

  const doppio::Tensor point[] = {doppio::Tensor::Of<float>({1, 2}, {1, 0})};
  std::printf("1 xor 0 = %.1f\n",
              predictor.Run(point)[0].ToVector<float>().at(1));
  return 0;
} catch (const doppio::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
