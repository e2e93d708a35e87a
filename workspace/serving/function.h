#ifndef DOPPIO_WORKSPACE_SERVING_FUNCTION_H_
#define DOPPIO_WORKSPACE_SERVING_FUNCTION_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/executor/compiled_net.h"
#include "doppio/workspace/predictor.h"

namespace doppio::serving {

using Names = std::vector<std::string>;

// The part of a net's inference form that some outputs need, compiled. It never
// changes, so the threads of a Predictor and the copies of a Session share one.
struct Function {
  // An input that takes an output of the run before.
  struct Carried {
    std::string input, output;
    // The blobs for an executor::Carry. Each is the one above, if it can be.
    std::string state, next;
    bool is_needed = false;
    int cache_rank = 0;  // Not 0 if they are stored as cache_layout.h says.
  };

  // The weights must outlive it. `carry` goes from inputs to outputs.
  Function(const Workspace& weights, const NetDef& net,
           const PredictorOptions& options,
           const std::map<std::string, std::string>& carry = {});

  const Workspace& weights;
  std::vector<Carried> carried;
  Names inputs, outputs;  // Beside those.
  Names unneeded;         // The inputs that only the rest of the net reads.
  // The blobs that it reads before it writes them, and those of them that it
  // does write, so that each run needs a copy.
  std::set<std::string> read, overwritten;
  bool is_random = false;
  std::array<int64_t, 2> first_random_state = {};
  std::shared_ptr<const executor::CompiledNet> compiled;
};

}  // namespace doppio::serving

#endif  // DOPPIO_WORKSPACE_SERVING_FUNCTION_H_
