#include "doppio/proto/net_file.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <limits>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/file.h"
#include "doppio/core/text.h"
#include "doppio/proto/quiet.h"

namespace doppio {
namespace {

namespace pb = google::protobuf;

// Both are the limits of protobuf's binary parser.
constexpr int64_t kMostBytes = std::numeric_limits<int>::max();
constexpr int kMostNesting = 100;

bool IsText(const std::string& path) {
  DOPPIO_ENFORCE(IsNetFile(path),
                 "{}: the name must end in .pbtxt or .prototxt for text, or in "
                 ".pb for binary",
                 path);
  return Extension(path) != ".pb";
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
  const pb::Descriptor* type =
      pb::DescriptorPool::generated_pool()->FindMessageTypeByName(parts[1]);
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

std::vector<const pb::FieldDescriptor*> MessageFields(const pb::Message& m) {
  std::vector<const pb::FieldDescriptor*> fields;
  m.GetReflection()->ListFields(m, &fields);
  std::erase_if(fields, [](auto* field) { return !field->message_type(); });
  return fields;
}

void Modernize(pb::Message& message) {
  if (auto* device = dynamic_cast<DeviceOption*>(&message);
      device != nullptr && device->has_cuda_gpu_id()) {
    if (!device->has_device_id()) device->set_device_id(device->cuda_gpu_id());
    device->clear_cuda_gpu_id();
  }
  const pb::Reflection& access = *message.GetReflection();
  for (const pb::FieldDescriptor* field : MessageFields(message)) {
    if (!field->is_repeated()) {
      Modernize(*access.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      Modernize(*access.MutableRepeatedMessage(&message, field, i));
    }
  }
}

// What is written must come back whole.
void EnforceReadable(const pb::Message& message, bool as_text, int depth) {
  DOPPIO_ENFORCE(depth <= kMostNesting, "messages nest more than {} deep",
                 kMostNesting);
  const pb::Reflection& access = *message.GetReflection();
  const pb::UnknownFieldSet& unknown = access.GetUnknownFields(message);
  DOPPIO_ENFORCE(!as_text || unknown.empty(),
                 "text would lose the unknown field {} of a {}; write a .pb",
                 unknown.field(0).number(), message.GetDescriptor()->name());
  for (const pb::FieldDescriptor* field : MessageFields(message)) {
    const bool repeated = field->is_repeated();
    const int count = repeated ? access.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      EnforceReadable(repeated ? access.GetRepeatedMessage(message, field, i)
                               : access.GetMessage(message, field),
                      as_text, depth + 1);
    }
  }
}

void ParseText(std::string_view bytes, std::string_view source,
               pb::Message& message) {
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
  DOPPIO_ENFORCE(parser.ParseFromString(text, &message), "{}{}", source,
                 error.message);
  Modernize(message);
}

void ReadMessage(const std::string& path, pb::Message& message) {
  const bool is_text = IsText(path);
  const std::string bytes = ReadFile(path, kMostBytes);
  if (is_text) return ParseText(bytes, path, message);
  const QuietProtobuf quiet;
  DOPPIO_ENFORCE(message.ParseFromString(bytes),
                 "{}: this is not a binary {}, or it is damaged or nests more "
                 "than {} deep; the name of a text file must end in .pbtxt",
                 path, message.GetDescriptor()->name(), kMostNesting);
  Modernize(message);
}

std::string Serialize(const pb::Message& message, bool as_text) {
  EnforceReadable(message, as_text, 0);
  DOPPIO_ENFORCE(message.IsInitialized(), "{} must be set",
                 message.InitializationErrorString());
  const QuietProtobuf quiet;
  pb::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  std::string bytes;
  const bool done = as_text ? printer.PrintToString(message, &bytes)
                            : message.SerializeToString(&bytes);
  DOPPIO_ENFORCE(done && std::ssize(bytes) <= kMostBytes,
                 "the file would pass protobuf's limit of 2 GiB");
  return bytes;
}

void WriteMessage(const std::string& path, const pb::Message& message) {
  const bool as_text = IsText(path);
  WriteFile(path,
            {InContext(path, [&] { return Serialize(message, as_text); })});
}

}  // namespace

bool IsNetFile(const std::string& path) {
  const std::string extension = Extension(path);
  return extension == ".pbtxt" || extension == ".prototxt" ||
         extension == ".pb";
}

NetDef ReadNet(const std::string& path) {
  NetDef net;
  ReadMessage(path, net);
  DOPPIO_ENFORCE(net.op_size() > 0, "{}: the net has no operators", path);
  return net;
}

NetDef ParseNet(std::string_view text) {
  NetDef net;
  ParseText(text, "net", net);
  return net;
}

std::string NetAsText(const NetDef& net) { return Serialize(net, true); }

void WriteNet(const std::string& path, const NetDef& net) {
  WriteMessage(path, net);
}

PlanDef ReadPlan(const std::string& path) {
  PlanDef plan;
  ReadMessage(path, plan);
  DOPPIO_ENFORCE(plan.execution_step_size() > 0, "{}: the plan has no steps",
                 path);
  return plan;
}

PlanDef ParsePlan(std::string_view text) {
  PlanDef plan;
  ParseText(text, "plan", plan);
  return plan;
}

void WritePlan(const std::string& path, const PlanDef& plan) {
  WriteMessage(path, plan);
}

}  // namespace doppio
