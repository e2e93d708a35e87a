#ifndef DOPPIO_WORKSPACE_EXECUTOR_REWRITES_H_
#define DOPPIO_WORKSPACE_EXECUTOR_REWRITES_H_

#include "doppio/workspace/executor/inference.h"

namespace doppio {

// Replaces tasks with fewer that give the same results, up to rounding.
void Rewrite(Inference& inference);

// Says that `node` joins `other`, or why not if there is a refusal.
void LogFusion(const Inference& inference, const Node& node, const Node& other,
               const char* refusal = nullptr);

// Removes the tasks at the places marked.
void EraseTasks(Inference& inference, const std::vector<bool>& erased);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_REWRITES_H_
