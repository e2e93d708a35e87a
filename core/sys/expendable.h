#ifndef DOPPIO_CORE_SYS_EXPENDABLE_H_
#define DOPPIO_CORE_SYS_EXPENDABLE_H_

#include <cstdint>

namespace doppio {

// While one exists, its thread's next reader of a block of host memory is the
// last. A packer may then give back the pages that it has read, so that a large
// weight and its packed form are never both whole.
class Expendable {
 public:
  explicit Expendable(const void* block);
  ~Expendable();
  Expendable(const Expendable&) = delete;
  Expendable& operator=(const Expendable&) = delete;

  static bool Is(const void* block);

  // Of such a block: frees the whole pages within these bytes.
  static void Release(const void* start, int64_t bytes);

 private:
  const void* outer_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_EXPENDABLE_H_
