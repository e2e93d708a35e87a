// Counts every call of the C library's allocator, which `new` and the aligned
// forms all end in. Only one file of a program may include this.

#ifndef DOPPIO_TESTS_COUNT_ALLOCATIONS_H_
#define DOPPIO_TESTS_COUNT_ALLOCATIONS_H_

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>

inline std::atomic<int64_t> allocations = 0;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define DOPPIO_TESTS_SANITIZED
#endif

// NOLINTBEGIN: these names are the C library's.
#ifdef DOPPIO_TESTS_SANITIZED
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) {
  ++allocations;
}
#else
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void* malloc(size_t n) {
  ++allocations;
  return __libc_malloc(n);
}
void* calloc(size_t m, size_t n) {
  ++allocations;
  return __libc_calloc(m, n);
}
void* realloc(void* p, size_t n) {
  ++allocations;
  return __libc_realloc(p, n);
}
void* memalign(size_t a, size_t n) {
  ++allocations;
  return __libc_memalign(a, n);
}
void* aligned_alloc(size_t a, size_t n) { return memalign(a, n); }
int posix_memalign(void** p, size_t a, size_t n) {
  return (*p = memalign(a, n)) ? 0 : ENOMEM;
}
}
#endif
// NOLINTEND

template <class Body>
int64_t AllocationsIn(const Body& body) {
  const int64_t before = allocations;
  body();
  return allocations - before;
}

#endif  // DOPPIO_TESTS_COUNT_ALLOCATIONS_H_
