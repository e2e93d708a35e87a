#ifndef DOPPIO_WORKSPACE_FAIR_MUTEX_H_
#define DOPPIO_WORKSPACE_FAIR_MUTEX_H_

#include <mutex>
#include <shared_mutex>

namespace doppio {

// A shared mutex on which a stream of readers cannot keep a writer waiting for
// ever, as they can on glibc's: whoever waits for `access_` holds `queue_`.
class FairMutex {
 public:
  void lock() {
    const std::lock_guard in_line(queue_);
    access_.lock();
  }
  void lock_shared() {
    const std::lock_guard in_line(queue_);
    access_.lock_shared();
  }
  void unlock() { access_.unlock(); }
  void unlock_shared() { access_.unlock_shared(); }

 private:
  std::mutex queue_;
  std::shared_mutex access_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_FAIR_MUTEX_H_
