// An If, a While, or a Scan whose body's shapes depend on data. Each region
// runs as a net of its own, in a workspace whose ports are the node's blobs. So
// a branch that is not taken is never compiled, and weights are shared.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_REGION_CALL_H_
#define DOPPIO_WORKSPACE_EXECUTOR_REGION_CALL_H_

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "doppio/core/operands.h"
#include "doppio/workspace/executor/row_stack.h"
#include "doppio/workspace/executor/stage.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/net.h"

namespace doppio::executor {

// Belongs to one session. A run on shapes that it has seen allocates nothing.
class RegionCall {
 public:
  // The stage is that one node. It and the workspace must outlive this.
  RegionCall(const Stage& stage, Workspace& workspace, NetOptions options);
  ~RegionCall();

  // An If adds its branch's steps to `profile`.
  void Run(const BlobOperands& operands, std::vector<StepProfile>* profile);

 private:
  class Runner;

  void FindState();
  void BindPorts(const BlobOperands& operands);
  void RunScan();
  void RunWhile(std::string_view condition);
  void RunStep(Runner& body, int64_t step);
  void BeginStacks(std::optional<int64_t> count);
  void EndStacks();
  void GiveEmptyStacks();
  Runner& RunnerOf(int region);

  const Stage& stage_;
  const Node& node_;
  const ControlFlow& flow_;
  Workspace& workspace_;
  Workspace* home_ = nullptr;
  NetOptions options_;
  // By output: the input whose blob it takes over, or -1.
  std::vector<int> state_;
  // What the regions read and write, and the node's own outputs.
  std::vector<Blob*> reads_, writes_, outputs_;
  std::vector<const Blob*> inputs_;
  // For rows, and for ports that have no blob to themselves outside.
  std::deque<Blob> own_inputs_, own_outputs_, own_rows_;
  std::vector<RowStack> stacks_;  // By output.
  std::vector<const TensorType*> sequences_;
  std::vector<TensorType> sequence_types_, carried_types_;
  std::unique_ptr<Runner> runners_[2];  // Made when first needed.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_REGION_CALL_H_
