// An operator that an expression wrote has "at FILE:LINE" as its `debug_info`,
// and so have the operators of its gradient.

#ifndef DOPPIO_WORKSPACE_GRAPH_WRITTEN_AT_H_
#define DOPPIO_WORKSPACE_GRAPH_WRITTEN_AT_H_

#include <string>

#include "doppio/proto/doppio.pb.h"

namespace doppio {

inline void SetWrittenAt(OperatorDef& def, const std::string& line) {
  def.set_debug_info("at " + line);
}

// "model.py:12", or empty.
inline std::string WrittenAt(const OperatorDef& def) {
  return def.debug_info().starts_with("at ") ? def.debug_info().substr(3) : "";
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_WRITTEN_AT_H_
