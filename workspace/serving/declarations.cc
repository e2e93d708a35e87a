#include "doppio/workspace/serving/declarations.h"

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::serving {
namespace {

using Port = Session::Port;

void ReadDeclaration(const Declaration& declared, Port& port) {
  DOPPIO_ENFORCE(!port.dtype, "there is more than one");
  DOPPIO_ENFORCE(declared.has_data_type(), "it has no data_type");
  DOPPIO_ENFORCE(declared.dims_size() <= Shape::kMaxRank,
                 "it has {} axes, and the most is {}", declared.dims_size(),
                 Shape::kMaxRank);
  for (const int64_t extent : declared.dims()) {
    DOPPIO_ENFORCE(extent >= Port::kOpen,
                   "an extent must not be negative, unless it is -1 for an "
                   "open one; got {}",
                   extent);
  }
  port.dtype = FromDataType(declared.data_type());
  port.shape.emplace(declared.dims().begin(), declared.dims().end());
}

}  // namespace

std::vector<Port> DeclaredPorts(const NetDef& net,
                                const std::vector<std::string>& names) {
  std::vector<Port> ports;
  for (const std::string& name : names) {
    Port& port = ports.emplace_back(Port{name});
    for (const Declaration& declared : net.declaration()) {
      if (declared.name() != name) continue;
      InContext(fmt::format("the declaration of \"{}\"", name),
                [&] { ReadDeclaration(declared, port); });
    }
  }
  return ports;
}

std::optional<TensorType> OnlyType(const Port& port) {
  if (!port.dtype || std::ranges::count(*port.shape, Port::kOpen) > 0)
    return std::nullopt;
  return TensorType{*port.dtype, Shape(*port.shape)};
}

std::string DeclaredText(const Port& port) {
  return fmt::format("{} {}", *port.dtype, OpenExtentsAsText(*port.shape));
}

}  // namespace doppio::serving
