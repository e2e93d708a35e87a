#include "doppio/workspace/interrupt.h"

#include <utility>

#include "doppio/core/sys/fork_guard.h"

namespace doppio {
namespace {

thread_local const InterruptHook* innermost_hook = nullptr;

}  // namespace

InterruptHook::InterruptHook(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_hook, this)) {}

InterruptHook::~InterruptHook() { innermost_hook = outer_; }

void InterruptHook::Poll() {
  const ForkGuard::Pause pause;
  if (innermost_hook) innermost_hook->check_();
}

}  // namespace doppio
