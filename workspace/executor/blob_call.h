#ifndef DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_
#define DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_

#include <string>
#include <vector>

#include "doppio/workspace/executor/stage.h"
#include "doppio/workspace/net.h"

namespace doppio::executor {

// A stage that is one operator on whole blobs, within one session.
class BlobCall {
 public:
  // The stage must outlive it.
  explicit BlobCall(const Stage& stage);

  void Run(Workspace& workspace, const NetOptions& options,
           std::vector<StepProfile>* profile);

 private:
  const Graph& graph_;
  const Node& node_;
  OperatorObject op_;
  std::vector<std::string> input_names_, output_names_;
  std::vector<const Blob*> inputs_;
  std::vector<Blob*> outputs_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_
