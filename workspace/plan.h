#ifndef DOPPIO_WORKSPACE_PLAN_H_
#define DOPPIO_WORKSPACE_PLAN_H_

#include <string>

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

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_PLAN_H_
