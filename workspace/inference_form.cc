#include "doppio/workspace/inference_form.h"

#include <algorithm>

#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"

namespace doppio {

NetDef InferenceForm(const NetDef& net, const Registry& registry) {
  NetDef form = net;
  for (OperatorDef& def : *form.mutable_op()) {
    for (ArgumentDef& arg : *def.mutable_arg()) {
      if (arg.has_n()) *arg.mutable_n() = InferenceForm(arg.n(), registry);
    }
    const OperatorKind* kind = registry.Find(def.type());
    if (!kind || !kind->schema.FindArg("is_test")) continue;
    const auto given =
        std::ranges::find(*def.mutable_arg(), "is_test", &ArgumentDef::name);
    *(given == def.mutable_arg()->end() ? def.add_arg() : &*given) =
        ToProto({"is_test", 1});
    while (def.type() == "SpatialBN" && def.output_size() > 1)
      def.mutable_output()->RemoveLast();
  }
  return form;
}

}  // namespace doppio
