#include "doppio/workspace/interrupt.h"

#include <utility>

#include "doppio/core/sys/fork_guard.h"
#include "doppio/core/sys/per_thread.h"

namespace doppio {
namespace {

constinit PerThread<const InterruptHook*> innermost_hook;

}  // namespace

InterruptHook::InterruptHook(std::function<void()> check)
    : check_(std::move(check)), outer_(innermost_hook.Exchange(this)) {}

InterruptHook::~InterruptHook() { innermost_hook.Exchange(outer_); }

void InterruptHook::Poll() {
  const ForkGuard::Pause pause;
  if (const InterruptHook* hook = innermost_hook.get()) hook->check_();
}

}  // namespace doppio
