// An operator that a layer wrote has the layer's path as its `name`, and
// "layer TYPE" as its `debug_info`. Caffe2 ignores both.

#ifndef DOPPIO_WORKSPACE_INSPECT_ANNOTATION_H_
#define DOPPIO_WORKSPACE_INSPECT_ANNOTATION_H_

#include <string>
#include <string_view>

#include "doppio/proto/doppio.pb.h"

namespace doppio::inspect {

inline constexpr std::string_view kAnnotationPrefix = "layer ";

inline void Annotate(OperatorDef& def, const std::string& path,
                     const std::string& type) {
  def.set_name(path);
  def.set_debug_info(std::string(kAnnotationPrefix) + type);
}

// Empty if no layer wrote it.
inline std::string LayerType(const OperatorDef& def) {
  return def.debug_info().starts_with(kAnnotationPrefix)
             ? def.debug_info().substr(kAnnotationPrefix.size())
             : "";
}

}  // namespace doppio::inspect

#endif  // DOPPIO_WORKSPACE_INSPECT_ANNOTATION_H_
