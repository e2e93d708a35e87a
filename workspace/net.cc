#include "doppio/workspace/net.h"

#include "doppio/workspace/executor/session.h"

namespace doppio {

Net::Net(Workspace& workspace, const NetDef& def, const NetOptions& options)
    : session_(std::make_unique<executor::Session>(
          std::make_shared<executor::CompiledNet>(workspace, def, options),
          workspace)) {}
Net::Net(Net&&) noexcept = default;
Net& Net::operator=(Net&&) noexcept = default;
Net::~Net() = default;

void Net::Run() { session_->Run(); }

std::vector<StepProfile> Net::Profile() {
  std::vector<StepProfile> profile;
  session_->Run(&profile);
  return profile;
}

int64_t Net::arena_bytes() const { return session_->arena_bytes(); }

}  // namespace doppio
