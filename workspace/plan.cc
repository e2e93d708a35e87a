#include "doppio/workspace/plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/net_file.h"
#include "doppio/proto/quiet.h"
#include "doppio/workspace/executor/condition.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

// Those that ask for threads, timers or workspaces of their own.
std::vector<std::string> UnsupportedFields(const ExecutionStep& step) {
  const std::pair<const char*, bool> fields[] = {
      {"concurrent_substeps",
       step.concurrent_substeps() && step.substep_size() > 1},
      {"num_concurrent_instances", step.num_concurrent_instances() > 1},
      {"create_workspace", step.create_workspace()},
      {"criteria_network", step.has_criteria_network()},
      {"report_net", step.has_report_net()},
      {"run_every_ms", step.has_run_every_ms()}};
  std::vector<std::string> names;
  for (const auto& [name, used] : fields) {
    if (used) names.emplace_back(name);
  }
  return names;
}

// None if only should_stop_blob ends it.
std::optional<int64_t> Rounds(const ExecutionStep& step) {
  if (step.only_once()) return 1;
  if (step.has_num_iter()) return step.num_iter();
  return step.has_should_stop_blob() ? std::nullopt : std::optional<int64_t>(1);
}

class PlanRunner {
 public:
  PlanRunner(Workspace& workspace, const PlanDef& plan, NetOptions options)
      : workspace_(workspace), plan_(plan) {
    Mistakes mistakes;
    for (const NetDef& def : plan.network()) {
      names_.push_back(def.name());
      if (!graphs_
               .emplace(def.name(),
                        ToGraph(def, workspace.registry(), mistakes))
               .second) {
        mistakes.Add(fmt::format("two nets are named \"{}\"", def.name()));
      }
    }
    for (const ExecutionStep& step : plan.execution_step()) {
      Check(step, mistakes);
    }
    mistakes.ThrowIfAny();
    options.outputs.clear();
    for (NetDef def : plan.network()) {
      def.clear_external_output();
      nets_.try_emplace(def.name(), workspace, def, options);
    }
  }

  void Run(const ExecutionStep& step) {
    const std::optional<int64_t> rounds = Rounds(step);
    const int parts = step.substep_size() + step.network_size();
    for (int64_t round = 0; parts > 0 && (!rounds || round < *rounds);
         ++round) {
      for (int i = 0; i < parts; ++i) {
        InterruptHook::Poll();
        if (step.substep().empty()) {
          nets_.at(step.network(i)).Run();
        } else {
          Run(step.substep(i));
        }
        const std::string& stop = step.should_stop_blob();
        if (workspace_.Has(stop) &&
            executor::IsTrue(workspace_.GetBlob(stop), stop))
          return;
      }
    }
  }

 private:
  bool Writes(const ExecutionStep& step, const std::string& blob) const {
    return std::ranges::any_of(step.network(),
                               [&](const std::string& name) {
                                 const auto net = graphs_.find(name);
                                 return net != graphs_.end() &&
                                        net->second.Last(blob) !=
                                            net->second.Fed(blob);
                               }) ||
           Writes(step.substep(), blob);
  }
  bool Writes(const google::protobuf::RepeatedPtrField<ExecutionStep>& steps,
              const std::string& blob) const {
    return std::ranges::any_of(
        steps, [&](const ExecutionStep& step) { return Writes(step, blob); });
  }

  void Check(const ExecutionStep& step, Mistakes& mistakes) const {
    const auto add = [&](const std::string& message) {
      mistakes.Add(fmt::format("step \"{}\": {}", step.name(), message));
    };
    for (const std::string& field : UnsupportedFields(step)) {
      add(field + " is not supported");
    }
    if (!step.substep().empty() && !step.network().empty()) {
      add("it has both nets and substeps");
    }
    if (step.num_iter() < 0) {
      add(fmt::format("num_iter is {}", step.num_iter()));
    }
    for (const std::string& name : step.network()) {
      if (graphs_.contains(name)) continue;
      add(fmt::format("there is no net \"{}\"{}", name,
                      Suggestion(name, names_)));
    }
    const std::string& stop = step.should_stop_blob();
    if (!Rounds(step) && !Writes(step, stop)) {
      add(fmt::format("it would never end: none of its nets writes \"{}\"",
                      stop));
    } else if (step.has_should_stop_blob() && !workspace_.Has(stop) &&
               !Writes(plan_.execution_step(), stop)) {
      add(fmt::format("nothing feeds or writes its should_stop_blob \"{}\"",
                      stop));
    }
    for (const ExecutionStep& substep : step.substep()) {
      Check(substep, mistakes);
    }
  }

  Workspace& workspace_;
  const PlanDef& plan_;
  std::vector<std::string> names_;
  std::map<std::string, Graph> graphs_;
  std::map<std::string, Net> nets_;
};

}  // namespace

bool IsPlanFile(const std::string& path) {
  if (!IsNetFile(path)) return false;
  const std::string bytes = ReadFile(path, std::numeric_limits<int>::max());
  if (Extension(path) == ".pb") {
    // A net's type has the field number of a plan's steps, and may be empty.
    const QuietProtobuf quiet;
    PlanDef plan;
    return plan.ParseFromString(bytes) &&
           std::ranges::any_of(plan.execution_step(), [](const auto& step) {
             return step.network_size() + step.substep_size() > 0;
           });
  }
  // A net may have the word in a comment or a name; a plan's mistakes should be
  // reported as a plan's.
  if (bytes.find("execution_step") == std::string::npos) return false;
  try {
    ParseNet(bytes);
    return false;
  } catch (const Error&) {
    return true;
  }
}

void RunPlan(Workspace& workspace, const PlanDef& plan,
             const NetOptions& options) {
  PlanRunner runner(workspace, plan, options);
  for (const ExecutionStep& step : plan.execution_step()) runner.Run(step);
}

std::vector<std::string> PlanOutputs(const PlanDef& plan,
                                     const Workspace& workspace) {
  std::vector<std::string> outputs;
  for (const NetDef& net : plan.network()) {
    for (const std::string& name : net.external_output()) {
      const Blob* blob = workspace.FindBlob(name);
      if (blob && blob->is_tensor()) outputs.push_back(name);
    }
  }
  return outputs;
}

}  // namespace doppio
