// What a test sees of the emulator, through DoppioEmulatorControls.

#ifndef DOPPIO_TESTS_CUDA_EMULATOR_CONTROLS_H_
#define DOPPIO_TESTS_CUDA_EMULATOR_CONTROLS_H_

#include <cstdint>

namespace doppio::emulator {

struct Controls {
  int64_t calls = 0;  // That queue work, but for copies and replays.
  int64_t replays = 0, waits = 0, allocations = 0;
  int64_t uploaded_bytes = 0, downloaded_bytes = 0;
  int64_t pushed_contexts = 0;  // And not yet popped.
  int64_t convolutions = 0, tf32_calls = 0;

  bool spoils_recordings = false;
  unsigned refused_algorithms = 0;  // A bit for each of cuDNN's numbers.
};

}  // namespace doppio::emulator

#endif  // DOPPIO_TESTS_CUDA_EMULATOR_CONTROLS_H_
