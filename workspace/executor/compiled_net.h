#ifndef DOPPIO_WORKSPACE_EXECUTOR_COMPILED_NET_H_
#define DOPPIO_WORKSPACE_EXECUTOR_COMPILED_NET_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "doppio/workspace/executor/compiled_graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio::executor {

// All of a net that its sessions share: its stages, and what has been compiled
// for each. Safe from several threads.
class CompiledNet {
 public:
  // Throws one Error with all the mistakes that show without data. Its sessions
  // run in `workspace` or in children of it.
  CompiledNet(const Workspace& workspace, const NetDef& def,
              NetOptions options);
  // For a region, whose fed values and results are named. `steady` are the
  // inputs that stay the same over many runs.
  CompiledNet(Graph graph, const Values& results, const Values& steady,
              NetOptions options, std::shared_ptr<ConstantCache> constants);

  // Compiles the stage if nothing so far serves these inputs. Throws if the
  // stage refuses them.
  std::unique_ptr<Plan> PlanFor(int stage, InputBlobs inputs) const;

  // Throws unless the workspace has all that the net reads.
  void EnforceInputsExist(const Workspace& workspace) const;

  const NetOptions& options() const { return options_; }
  const std::vector<Stage>& stages() const { return stages_; }
  bool is_random() const { return is_random_; }
  // What it writes and does not keep.
  const std::vector<std::string>& unkept_names() const { return unkept_names_; }
  // The last stage with a check such as EnforceFinite, or -1.
  int last_check() const { return last_check_; }
  // The state that stages before that one write.
  const std::vector<std::string>& state_before_check() const {
    return state_before_check_;
  }

 private:
  // A blob that must be there before the run, and the first operator to read
  // it.
  struct Requirement {
    std::string name;
    int origin;
  };

  Values Results(const Workspace& workspace, Values& unkept,
                 Mistakes& mistakes) const;
  void Simplify(const Values& results);
  void FindUnkeptNames(const Values& unkept);
  void CutUp(const Values& results, const Values& steady);
  void FindRequirements();
  void AddMissingInputs(const Workspace& workspace, bool declared_will_come,
                        Mistakes& mistakes) const;
  void FindStateBeforeCheck();
  // The first graph for these weights that is not among `tried`, or null.
  std::shared_ptr<const CompiledGraph> NextGraph(
      int stage, InputBlobs inputs,
      const std::vector<std::shared_ptr<const CompiledGraph>>& tried) const;

  NetOptions options_;
  std::shared_ptr<ConstantCache> constants_;
  Graph graph_;  // The stages have its nodes.
  bool is_region_ = false;
  std::vector<Stage> stages_;
  std::vector<Requirement> requirements_;
  std::vector<std::string> unkept_names_, state_before_check_;
  int last_check_ = -1;
  bool is_random_ = false;

  // The first is held for long, but only by a thread that no graph serves.
  mutable std::mutex compile_mutex_, list_mutex_;
  // By stage. Whichever was last used comes first.
  mutable std::vector<std::vector<std::shared_ptr<const CompiledGraph>>>
      compiled_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_COMPILED_NET_H_
