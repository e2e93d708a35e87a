#ifndef DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/executor/program.h"
#include "doppio/workspace/executor/stream_runner.h"
#include "doppio/workspace/net.h"

namespace doppio {

// A run of operators whose shapes all follow from its inputs, tied to blobs.
class Stage {
 public:
  struct Input {
    Value value;
    bool may_be_constant = false;
    Blob* own = nullptr;  // The net's own, for a value that needs no name.

    // As of the last run.
    const Blob* blob = nullptr;
    uint64_t version = 0;
    TensorType type;
    const Memory* memory = nullptr;
    bool constant = false;
    BlobUse* use = nullptr;
    bool assumed = false;
    std::optional<Tensor> assumed_value;
  };
  struct Output {
    Value value;
    Blob* blob = nullptr;  // Null until it is looked up by name.
    // Whether later stages alone need it, so that its tensor is on loan.
    bool temporary = false;
    uint64_t version = 0;
  };

  // `shared` must outlive it.
  Stage(Graph graph, std::vector<Input> inputs, std::vector<Output> outputs,
        SharedMemory& shared);

  // Notices inputs whose names have come to mean other blobs.
  void Bind(const Workspace& workspace);

  // `random` is the seed and the run. Prepares first if anything has changed.
  void Run(Workspace& workspace, const NetOptions& options,
           const int64_t* random, std::vector<StepProfile>* profile);

  const Graph& graph() const { return graph_; }
  // The blob of the i-th output, once the stage has run.
  Blob& output_blob(size_t i) const { return *outputs_[i].blob; }
  int64_t arena_bytes() const;

 private:
  // Follows a change of the blob, or returns false if that takes a Prepare.
  static bool Follow(Input& input);
  std::string ReasonToPrepare(const Workspace& workspace) const;
  void Prepare(Workspace& workspace, const NetOptions& options);

  void Profile(std::vector<StepProfile>& profile) const;
  void Call(const Step& step) const;
  StepProfile Describe(const Step& step) const;

  Graph graph_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  SharedMemory& shared_;
  uint64_t shared_generation_ = 0;
  std::unique_ptr<Inference> inference_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<StreamRunner> runner_;  // If it uses an accelerator.
  std::vector<Step*> random_steps_;
  bool defers_ = false;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STAGE_H_
