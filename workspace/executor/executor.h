#ifndef DOPPIO_WORKSPACE_EXECUTOR_EXECUTOR_H_
#define DOPPIO_WORKSPACE_EXECUTOR_EXECUTOR_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "doppio/workspace/executor/shared_memory.h"
#include "doppio/workspace/executor/stage.h"
#include "doppio/workspace/executor/state_backup.h"

namespace doppio {

class Mistakes;

// What is behind a Net: it cuts the graph into stages and operators on whole
// blobs, which pass values to each other in blobs.
class Executor {
 public:
  Executor(Workspace& workspace, const NetDef& def, NetOptions options);

  void Run(std::vector<StepProfile>* profile);
  int64_t arena_bytes() const;

 private:
  struct BlobCall {
    const Node* node;
    OperatorObject op;
    std::vector<std::string> input_names, output_names;
    std::vector<const Blob*> inputs;
    std::vector<Blob*> outputs;
  };
  struct Temporary {
    const Stage* stage;
    size_t output;
  };
  // One of the first two is set.
  struct Part {
    std::unique_ptr<Stage> stage;
    std::unique_ptr<BlobCall> call;
    std::vector<Temporary> last_reads = {};
    uint64_t generation = 0;
  };

  Values Results(Mistakes& mistakes);
  void AddMissingInputs(Mistakes& mistakes, bool declared_will_come) const;
  void Split(const Values& results);
  void RunPart(Part& part, const int64_t* random,
               std::vector<StepProfile>* profile);
  std::unique_ptr<BlobCall> CallOf(const Node& node) const;
  void RunCall(BlobCall& call, std::vector<StepProfile>* profile);
  void NextRandom(int64_t* seed_and_run);
  void DiscardUnkept();

  Workspace& workspace_;
  NetOptions options_;
  Graph graph_;
  SharedMemory shared_;
  StateBackup backup_;
  int last_check_ = -1;  // Its part, up to which a failure restores the backup.
  std::vector<Part> parts_;
  std::deque<Blob> own_blobs_;
  bool is_random_ = false;
  bool has_run_ = false;

  // What the net writes and does not keep, so that no older value passes for
  // it.
  std::vector<std::string> unkept_names_;
  std::vector<Blob*> unkept_blobs_;
  uint64_t unkept_generation_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_EXECUTOR_H_
