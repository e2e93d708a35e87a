#include "doppio/core/sys/fair_mutex.h"

#include <pthread.h>

#include <memory>
#include <set>

#include "doppio/core/sys/fork_guard.h"

namespace doppio {

struct FairMutex::Instances {
  static Instances& Get() {
    static Instances& instances = *new Instances;
    return instances;
  }

  // Their holders do not exist in the child, and only a holder may unlock.
  static void RenewInChild() {
    for (FairMutex* instance : Get().all) {
      std::construct_at(&instance->queue_);
      std::construct_at(&instance->access_);
    }
  }
  static const int kForkHandler;

  std::mutex mutex;
  std::set<FairMutex*> all;
};

const int FairMutex::Instances::kForkHandler =
    pthread_atfork(nullptr, nullptr, RenewInChild);

FairMutex::FairMutex() {
  const ForkGuard guard;
  const std::lock_guard lock(Instances::Get().mutex);
  Instances::Get().all.insert(this);
}

FairMutex::~FairMutex() {
  const ForkGuard guard;
  const std::lock_guard lock(Instances::Get().mutex);
  Instances::Get().all.erase(this);
}

}  // namespace doppio
