#ifndef DOPPIO_WORKSPACE_NET_H_
#define DOPPIO_WORKSPACE_NET_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/net_options.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

namespace executor {
class Session;
}  // namespace executor

// One piece of work of a run: an operator, several fused into one, or a copy.
struct StepProfile {
  std::string type;
  std::string place;  // The operator that it comes from, as errors name it.
  std::string device;
  double nanoseconds = 0;
  double multiply_adds = 0;
  int64_t bytes = 0;  // Of its inputs and outputs.
  // Why it took a much slower kernel than such a step usually does, if it did.
  std::string fallback = {};
};

// A net that is ready to run in a workspace, which must outlive it. For one
// thread at a time: give each thread a child workspace and a Net. They share
// the weights, and all that is folded or packed from them.
class DOPPIO_EXPORT Net {
 public:
  // Copies `def`. Throws one Error with all the mistakes that show without
  // data.
  Net(Workspace& workspace, const NetDef& def, const NetOptions& options = {});
  Net(Net&&) noexcept;
  Net& operator=(Net&&) noexcept;
  ~Net();

  // The first run compiles the net, and each new set of shapes gets a plan. The
  // last 16 plans are kept, and a run on their shapes allocates nothing.
  void Run();

  // Runs once, and times each step.
  std::vector<StepProfile> Profile();

  // The memory that the last run shared among the values that it did not keep.
  int64_t arena_bytes() const;

 private:
  std::unique_ptr<executor::Session> session_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_NET_H_
