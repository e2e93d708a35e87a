// Nets and plans as files: text (.pbtxt, .prototxt) or binary (.pb), by the
// path's extension. A file is written whole or not at all. Every error names
// the path, and a mistake in text its line. All are safe from several threads.

#ifndef DOPPIO_PROTO_NET_FILE_H_
#define DOPPIO_PROTO_NET_FILE_H_

#include <string>
#include <string_view>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {

// Whether the extension is one of the three.
DOPPIO_EXPORT bool IsNetFile(const std::string& path);

// Refuses a file with no operators.
DOPPIO_EXPORT NetDef ReadNet(const std::string& path);
DOPPIO_EXPORT NetDef ParseNet(std::string_view text);
DOPPIO_EXPORT std::string NetAsText(const NetDef& net);
DOPPIO_EXPORT void WriteNet(const std::string& path, const NetDef& net);

// Refuses a file with no steps.
DOPPIO_EXPORT PlanDef ReadPlan(const std::string& path);
DOPPIO_EXPORT PlanDef ParsePlan(std::string_view text);
DOPPIO_EXPORT void WritePlan(const std::string& path, const PlanDef& plan);

}  // namespace doppio

#endif  // DOPPIO_PROTO_NET_FILE_H_
