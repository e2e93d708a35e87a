#include "doppio/proto/net_file.h"

#include <limits>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/quiet.h"
#include "doppio/proto/text_format.h"

namespace doppio {
namespace {

// The limit of protobuf's binary parser.
constexpr int64_t kMostBytes = std::numeric_limits<int>::max();

bool IsText(const std::string& path) {
  DOPPIO_ENFORCE(IsNetFile(path),
                 "{}: the name must end in .pbtxt or .prototxt for text, or in "
                 ".pb for binary",
                 path);
  return Extension(path) != ".pb";
}

void Modernize(DeviceOption& device) {
  if (device.has_cuda_gpu_id() && !device.has_device_id())
    device.set_device_id(device.cuda_gpu_id());
  device.clear_cuda_gpu_id();
}

void Modernize(TensorProto& tensor) {
  if (tensor.has_device_detail()) Modernize(*tensor.mutable_device_detail());
}

void Modernize(NetDef& net);

// Of a net or an operator.
template <class Def>
void ModernizeDeviceAndArguments(Def& def) {
  if (def.has_device_option()) Modernize(*def.mutable_device_option());
  for (ArgumentDef& argument : *def.mutable_arg()) {
    if (argument.has_n()) Modernize(*argument.mutable_n());
    if (argument.has_t()) Modernize(*argument.mutable_t());
    for (NetDef& net : *argument.mutable_nets()) Modernize(net);
    for (TensorProto& tensor : *argument.mutable_tensors()) Modernize(tensor);
  }
}

void Modernize(NetDef& net) {
  ModernizeDeviceAndArguments(net);
  for (OperatorDef& op : *net.mutable_op()) ModernizeDeviceAndArguments(op);
}

void Modernize(PlanDef& plan) {
  for (NetDef& net : *plan.mutable_network()) Modernize(net);
}

template <class Def>
Def ParseText(std::string_view bytes, std::string_view source) {
  Def def;
  ParseTextFormat(bytes, source, def);
  Modernize(def);
  return def;
}

template <class Def>
Def ReadMessage(const std::string& path, std::string_view type) {
  const bool is_text = IsText(path);
  const std::string bytes = ReadFile(path, kMostBytes);
  if (is_text) return ParseText<Def>(bytes, path);
  const QuietProtobuf quiet;
  Def def;
  DOPPIO_ENFORCE(def.ParseFromString(bytes),
                 "{}: this is not a binary {}, or it is damaged or nests more "
                 "than {} deep; the name of a text file must end in .pbtxt",
                 path, type, kMostNesting);
  Modernize(def);
  return def;
}

// What is written must come back whole.
template <class Def>
std::string Serialize(const Def& def, bool as_text) {
  DOPPIO_ENFORCE(def.IsInitialized(),
                 "a tensor's segment must have its begin and its end");
  const QuietProtobuf quiet;
  std::string bytes;
  const bool fits = def.SerializeToString(&bytes);
  DOPPIO_ENFORCE(!fits || Def().ParseFromString(bytes),
                 "messages nest more than {} deep", kMostNesting);
  if (fits && as_text) bytes = PrintTextFormat(def);
  DOPPIO_ENFORCE(fits && std::ssize(bytes) <= kMostBytes,
                 "the file would pass protobuf's limit of 2 GiB");
  return bytes;
}

template <class Def>
void WriteMessage(const std::string& path, const Def& def) {
  const bool as_text = IsText(path);
  WriteFile(path, {InContext(path, [&] { return Serialize(def, as_text); })});
}

}  // namespace

bool IsNetFile(const std::string& path) {
  const std::string extension = Extension(path);
  return extension == ".pbtxt" || extension == ".prototxt" ||
         extension == ".pb";
}

NetDef ReadNet(const std::string& path) {
  NetDef net = ReadMessage<NetDef>(path, "NetDef");
  DOPPIO_ENFORCE(net.op_size() > 0, "{}: the net has no operators", path);
  return net;
}

NetDef ParseNet(std::string_view text) {
  return ParseText<NetDef>(text, "net");
}

std::string NetAsText(const NetDef& net) { return Serialize(net, true); }

void WriteNet(const std::string& path, const NetDef& net) {
  WriteMessage(path, net);
}

PlanDef ReadPlan(const std::string& path) {
  PlanDef plan = ReadMessage<PlanDef>(path, "PlanDef");
  DOPPIO_ENFORCE(plan.execution_step_size() > 0, "{}: the plan has no steps",
                 path);
  return plan;
}

PlanDef ParsePlan(std::string_view text) {
  return ParseText<PlanDef>(text, "plan");
}

void WritePlan(const std::string& path, const PlanDef& plan) {
  WriteMessage(path, plan);
}

}  // namespace doppio
