#include "doppio/workspace/net.h"

#include "doppio/workspace/executor/executor.h"

namespace doppio {

Net::Net(Workspace& workspace, const NetDef& def, const NetOptions& options)
    : executor_(std::make_unique<Executor>(workspace, def, options)) {}
Net::Net(Net&&) noexcept = default;
Net& Net::operator=(Net&&) noexcept = default;
Net::~Net() = default;

void Net::Run() { executor_->Run(nullptr); }

std::vector<StepProfile> Net::Profile() {
  std::vector<StepProfile> profile;
  executor_->Run(&profile);
  return profile;
}

int64_t Net::arena_bytes() const { return executor_->arena_bytes(); }

}  // namespace doppio
