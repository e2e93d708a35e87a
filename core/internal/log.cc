#include "doppio/core/internal/log.h"

namespace doppio {

void StartLogging(int verbosity) {
  FLAGS_v = verbosity;
  FLAGS_logtostderr = true;  // glog would write files in /tmp.
  google::InitGoogleLogging("doppio");
}

}  // namespace doppio
