#ifndef DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_
#define DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "doppio/workspace/executor/region_call.h"

namespace doppio::executor {

// A stage that is one operator on whole blobs, within one session.
class BlobCall {
 public:
  // All must outlive it. It adds to `own_blobs` those that it writes.
  BlobCall(const Stage& stage, const NetOptions& options, Workspace& workspace,
           std::deque<Blob>& own_blobs);

  // `home` is where the operator may write blobs that it does not name.
  void Run(Workspace& home, std::vector<StepProfile>* profile);

 private:
  void FindBlobs();

  const Graph& graph_;
  const Node& node_;
  Workspace& workspace_;
  Context context_;
  OperatorObject op_;
  std::unique_ptr<RegionCall> regions_;  // If the node has any.
  // As the operator was written, wherever its blobs are kept.
  std::vector<std::string> input_names_, output_names_;
  std::vector<const Blob*> inputs_;
  std::vector<Blob*> outputs_, own_outputs_;
  const Blob nothing_;
  // The ports whose blobs are in the workspace.
  std::vector<int> named_inputs_, named_outputs_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_BLOB_CALL_H_
