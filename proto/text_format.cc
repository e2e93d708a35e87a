#include "doppio/proto/text_format.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/quiet.h"

namespace doppio {
namespace {

namespace pb = google::protobuf;

// doppio.proto as a FileDescriptorSet.
constexpr unsigned char kDescriptorSet[] = {
#include "doppio/proto/doppio.descriptors.inc"
};

struct MessageTypes {
  MessageTypes() {
    pb::FileDescriptorSet files;
    DOPPIO_ENFORCE(
        files.ParseFromArray(kDescriptorSet, sizeof(kDescriptorSet)) &&
            pool.BuildFile(files.file(0)),
        "this Protobuf cannot read Doppio's schema");
  }

  // An empty message of the same type, with reflection.
  pb::Message& Like(const pb::MessageLite& message, pb::Arena& arena) {
    return *factory
                .GetPrototype(pool.FindMessageTypeByName(message.GetTypeName()))
                ->New(&arena);
  }

  pb::DescriptorPool pool;
  pb::DynamicMessageFactory factory;
};

MessageTypes& Types() {
  static MessageTypes& types = *new MessageTypes;
  return types;
}

// For protobuf's `Message type "doppio.NetDef" has no field named "opp".`
std::string SuggestField(std::string_view complaint) {
  std::vector<std::string> parts(1);
  for (const char c : complaint) {
    if (c == '"') {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  if (parts.size() != 5 || parts[2] != " has no field named ") return "";
  const pb::Descriptor* type = Types().pool.FindMessageTypeByName(parts[1]);
  std::vector<std::string> fields;
  for (int i = 0; type != nullptr && i < type->field_count(); ++i) {
    fields.emplace_back(type->field(i)->name());
  }
  return Suggestion(parts[3], fields);
}

// Later errors are mostly the first one's echoes.
struct FirstError : pb::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  void AddError(int line, int column, const std::string& text) override {
#else
  void RecordError(int line, int column, absl::string_view text) override {
#endif
    const std::string_view complaint(text.data(), text.size());
    if (!message.empty()) return;
    if (line >= 0) message = fmt::format(":{}:{}", line + 1, column + 1);
    message.append(": ").append(complaint);
    if (message.ends_with('.')) message.pop_back();
    message += SuggestField(complaint);
  }
  std::string message;
};

void EnforceAllKnown(const pb::Message& message) {
  const pb::Reflection& access = *message.GetReflection();
  const pb::UnknownFieldSet& unknown = access.GetUnknownFields(message);
  DOPPIO_ENFORCE(unknown.empty(),
                 "text would lose the unknown field {} of a {}; write a .pb",
                 unknown.field(0).number(), message.GetDescriptor()->name());
  std::vector<const pb::FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (!field->message_type()) continue;
    const bool repeated = field->is_repeated();
    const int count = repeated ? access.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      EnforceAllKnown(repeated ? access.GetRepeatedMessage(message, field, i)
                               : access.GetMessage(message, field));
    }
  }
}

}  // namespace

void ParseTextFormat(std::string_view bytes, std::string_view source,
                     pb::MessageLite& message) {
  // Protobuf ends a line, and so a comment, only at a line feed.
  std::string text(InContext(source, [&] { return AsText(bytes); }));
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  const QuietProtobuf quiet;
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMostNesting);
  pb::Arena arena;
  pb::Message& parsed = Types().Like(message, arena);
  DOPPIO_ENFORCE(parser.ParseFromString(text, &parsed), "{}{}", source,
                 error.message);
  DOPPIO_ENFORCE(
      parsed.SerializeToString(&text) && message.ParseFromString(text),
      "{}: it passes protobuf's limit of 2 GiB", source);
}

std::string PrintTextFormat(const pb::MessageLite& message) {
  const QuietProtobuf quiet;
  pb::Arena arena;
  pb::Message& copy = Types().Like(message, arena);
  std::string text;
  pb::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  DOPPIO_ENFORCE(message.SerializeToString(&text) &&
                     copy.ParseFromString(text) &&
                     printer.PrintToString(copy, &text),
                 "the text would pass protobuf's limit of 2 GiB");
  EnforceAllKnown(copy);
  return text;
}

}  // namespace doppio
