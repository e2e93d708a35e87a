#ifndef DOPPIO_WORKSPACE_NET_OPTIONS_H_
#define DOPPIO_WORKSPACE_NET_OPTIONS_H_

#include <string>
#include <vector>

#include "doppio/core/device.h"

namespace doppio {

struct NetOptions {
  // The blobs to keep, beside state. If there are none here, those of the net's
  // external_output; if there are none there either, all.
  std::vector<std::string> outputs;
  // Null for what the net's device_option says, or else the CPU.
  const Device* device = nullptr;
  // 0 for all the cores that the process may use.
  int threads = 0;
  // Whether operators may be fused, and constants folded.
  bool optimize = true;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_NET_OPTIONS_H_
