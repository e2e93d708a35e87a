#ifndef DOPPIO_CORE_SYS_PER_THREAD_H_
#define DOPPIO_CORE_SYS_PER_THREAD_H_

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cstdint>

#include "doppio/core/error.h"

namespace doppio {

// A pointer or an intptr_t with a value for each thread, at first zero. Make it
// static and constinit.
//
// What a warm run touches must be in one of these. In a library that dlopen has
// loaded, such as an audio plugin, a thread's first use of any thread_local
// allocates. This does not, as long as it is among the process's first 32 keys.
template <class T>
class PerThread {
 public:
  T get() const {
    const int64_t key = key_.load(std::memory_order_acquire);
    return key < 0 ? T{} : std::bit_cast<T>(pthread_getspecific(key));
  }

  // Returns the old value. It can fail only for a thread's first that is not
  // zero.
  T Exchange(T value) {
    const T old = get();
    if (value == old) return old;
    DOPPIO_ENFORCE(
        pthread_setspecific(Key(), std::bit_cast<const void*>(value)) == 0,
        ErrorCode::kOutOfMemory, "out of memory for a thread's own data");
    return old;
  }

 private:
  pthread_key_t Key() {
    int64_t key = key_.load(std::memory_order_acquire);
    if (key >= 0) [[likely]]
      return key;
    pthread_key_t made;
    DOPPIO_ENFORCE(pthread_key_create(&made, nullptr) == 0,
                   "the process has no key left for a thread's own data");
    if (key_.compare_exchange_strong(key, made)) return made;
    pthread_key_delete(made);
    return key;
  }

  std::atomic<int64_t> key_ = -1;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_PER_THREAD_H_
