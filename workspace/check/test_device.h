#ifndef DOPPIO_WORKSPACE_CHECK_TEST_DEVICE_H_
#define DOPPIO_WORKSPACE_CHECK_TEST_DEVICE_H_

#include "doppio/core/device.h"

namespace doppio {

// The CPU's kernels over a memory of its own, which behaves as an accelerator's
// does but without the crash: outside a kernel its bytes read as NaN or -1, and
// what is written to them is lost. It is slow, and not among Devices().
const Device& TestDevice();

// The CPU, but sharing even the least work among its threads. It is not among
// Devices() either.
const Device& ThreadingTestDevice();

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_CHECK_TEST_DEVICE_H_
