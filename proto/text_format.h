// Protobuf's text format for the messages of doppio.proto, whose generated
// classes have no reflection.

#ifndef DOPPIO_PROTO_TEXT_FORMAT_H_
#define DOPPIO_PROTO_TEXT_FORMAT_H_

#include <google/protobuf/message_lite.h>

#include <string>
#include <string_view>

namespace doppio {

// The limit of protobuf's binary parser.
inline constexpr int kMostNesting = 100;

// An error starts with `source`, the line and the column.
void ParseTextFormat(std::string_view bytes, std::string_view source,
                     google::protobuf::MessageLite& message);

// Throws if the message has unknown fields, which text cannot hold.
std::string PrintTextFormat(const google::protobuf::MessageLite& message);

}  // namespace doppio

#endif  // DOPPIO_PROTO_TEXT_FORMAT_H_
