// Caffe2's plans, which are nets and the order to run them in.

#ifndef DOPPIO_WORKSPACE_PLAN_H_
#define DOPPIO_WORKSPACE_PLAN_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/net_options.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Whether a .pb or a text file holds a plan rather than a net.
DOPPIO_EXPORT bool IsPlanFile(const std::string& path);

// Runs the steps in order, once the whole plan has been checked. Its nets keep
// all their blobs, whatever `options` and they themselves name as outputs.
DOPPIO_EXPORT void RunPlan(Workspace& workspace, const PlanDef& plan,
                           const NetOptions& options = {});

// The tensors that the plan's nets name as their external_output, and that its
// run has left in the workspace.
DOPPIO_EXPORT std::vector<std::string> PlanOutputs(const PlanDef& plan,
                                                   const Workspace& workspace);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_PLAN_H_
