#ifndef DOPPIO_PROTO_QUIET_H_
#define DOPPIO_PROTO_QUIET_H_

#include <google/protobuf/message_lite.h>
#include <google/protobuf/stubs/common.h>  // GOOGLE_PROTOBUF_VERSION

namespace doppio {

// While one lives, Protobuf does not log the faults that Doppio reports itself.
#if GOOGLE_PROTOBUF_VERSION < 4022000
using QuietProtobuf = google::protobuf::LogSilencer;
#else
// Later versions log through Abseil, whose settings are the host program's.
struct [[maybe_unused]] QuietProtobuf {};
#endif

}  // namespace doppio

#endif  // DOPPIO_PROTO_QUIET_H_
