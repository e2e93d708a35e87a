#ifndef DOPPIO_WORKSPACE_EXECUTOR_SESSION_H_
#define DOPPIO_WORKSPACE_EXECUTOR_SESSION_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "doppio/workspace/executor/blob_call.h"
#include "doppio/workspace/executor/bound_stage.h"
#include "doppio/workspace/executor/state_backup.h"

namespace doppio::executor {

// What one caller needs to run a compiled net: its arenas, its plans, and the
// blobs of its workspace. For one thread at a time.
class Session {
 public:
  // The workspace must outlive it. For a region, so must `home`: that of the
  // outermost net, where an operator writes the blobs that it does not name.
  Session(std::shared_ptr<const CompiledNet> net, Workspace& workspace,
          Workspace* home = nullptr);

  // Lets runs append to their states in place. They must outlive it.
  void SetCarries(std::span<Carry> carries) { memory_.carries = carries; }

  void Run(std::vector<StepProfile>* profile = nullptr);
  int64_t arena_bytes() const;

 private:
  // One of the first two is set.
  struct Part {
    std::unique_ptr<BoundStage> stage;
    std::unique_ptr<BlobCall> call;
    const std::vector<Stage::Temporary>* last_reads;
    uint64_t generation = 0;  // Of the workspace.
  };

  // Returns whether it had to make a plan.
  bool RunPart(Part& part, const int64_t* random,
               std::vector<StepProfile>* profile);
  void NextRandom(int64_t* seed_and_run);
  void DiscardUnkept();

  std::shared_ptr<const CompiledNet> net_;
  Workspace& workspace_;
  Workspace& home_;
  SessionMemory memory_;
  StateBackup backup_;
  std::deque<Blob> own_blobs_;
  std::vector<Part> parts_;  // By stage.
  bool has_run_ = false;

  // What the net writes and does not keep, so that no older value passes for
  // it.
  std::vector<Blob*> unkept_blobs_;
  uint64_t unkept_generation_ = 0;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_SESSION_H_
