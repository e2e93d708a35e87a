// A Scan whose body has fixed shapes is one step of a plan, and holds a plan of
// its own. Each of its steps only moves a few addresses and makes the calls.
// It runs on an accelerator if all of its body does, and else wholly on the
// host.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_SCAN_BODY_H_
#define DOPPIO_WORKSPACE_EXECUTOR_SCAN_BODY_H_

#include <memory>

#include "doppio/core/random.h"
#include "doppio/core/shapes.h"
#include "doppio/core/view.h"

namespace doppio::executor {

class CompiledBody;

class ScanBody {
 public:
  // Its copies share the compiled body and its plans, so another length of
  // sequence compiles nothing. They may be prepared by several threads.
  ScanBody();

  void Prepare(Shapes& s);
  // Allocates nothing but Scratch.
  void Run(const Context& ctx, Random random, Each<AnyIn> inputs,
           Each<AnyOut> outputs) const;

 private:
  class Program;

  std::shared_ptr<CompiledBody> for_host_, for_accelerator_;
  std::shared_ptr<const Program> program_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_SCAN_BODY_H_
