// Finding the dense layers of a NetDef, for the rewrites that replace them.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_NET_LAYERS_H_
#define DOPPIO_WORKSPACE_TRANSFORM_NET_LAYERS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "doppio/proto/defs.h"

namespace doppio::transform {

// Of a repeated field. Those that stay keep their order and their addresses.
template <class List, class Test>
void EraseIf(List& list, const Test& test) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (!test(list[i])) list.SwapElements(i, kept++);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

// Calls visit(op, is_nested) on the operators at any depth.
void ForOperators(const NetDef& net, bool is_nested,
                  const std::function<void(const OperatorDef&, bool)>& visit);

std::set<std::string> NamesOfBlobs(const NetDef& net);

int64_t IntegerOr(const Arguments& args, const char* name, int64_t preset);

// How a layer or a product reads its operands.
struct LayerLayout {
  int64_t x_axis, w_axis;  // Where the features and W's columns begin.
  bool has_row_for_output;
};

// None unless it multiplies its first input by its second, of this rank.
std::optional<LayerLayout> LayoutOfLayer(const OperatorDef& op, int w_rank);

// The operator that does a layer's activation, or "" if it has none.
std::string ActivationOf(const OperatorDef& layer);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_NET_LAYERS_H_
