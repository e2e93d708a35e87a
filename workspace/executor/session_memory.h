#ifndef DOPPIO_WORKSPACE_EXECUTOR_SESSION_MEMORY_H_
#define DOPPIO_WORKSPACE_EXECUTOR_SESSION_MEMORY_H_

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/workspace/executor/carry.h"

namespace doppio::executor {

// The memory that a net's stages take turns with, so that many stages need no
// more than the values that are alive at once.
class SessionMemory {
 public:
  // The one arena in `memory`, grown if need be. It keeps no content.
  char* Arena(const Memory& memory, int64_t bytes);
  // Changes whenever an arena moves.
  uint64_t generation() const { return generation_; }

  // A tensor for a value that passes from one stage to another, and its return.
  Tensor Take(const TensorType& type, const Memory& memory);
  void GiveBack(Tensor tensor);
  // Frees the sizes that nobody has taken since `most_age` calls of this ago.
  void Age(int most_age);

  // What the plans of all stages hold.
  int64_t plan_bytes = 0;
  // A result that one of these takes may be appended to its state.
  std::span<Carry> carries;

 private:
  struct Block {
    Buffer buffer;
    int64_t bytes = -1;
  };
  struct Spares {
    std::vector<Tensor> tensors;
    int age = 0;
  };

  std::map<const Memory*, Block> arenas_;
  std::map<std::pair<const Memory*, int64_t>, Spares> spares_;  // By capacity.
  uint64_t generation_ = 1;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_SESSION_MEMORY_H_
