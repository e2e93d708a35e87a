#include "doppio/workspace/transform/net_layers.h"

#include <cctype>

namespace doppio::transform {

void ForOperators(const NetDef& net, bool is_nested,
                  const std::function<void(const OperatorDef&, bool)>& visit) {
  for (const OperatorDef& op : net.op()) {
    visit(op, is_nested);
    for (const ArgumentDef& argument : op.arg()) {
      ForOperators(argument.n(), true, visit);
      for (const NetDef& inner : argument.nets())
        ForOperators(inner, true, visit);
    }
  }
}

std::set<std::string> NamesOfBlobs(const NetDef& net) {
  std::set<std::string> names(net.external_input().begin(),
                              net.external_input().end());
  ForOperators(net, false, [&](const OperatorDef& op, bool) {
    names.insert(op.input().begin(), op.input().end());
    names.insert(op.output().begin(), op.output().end());
  });
  return names;
}

int64_t IntegerOr(const Arguments& args, const char* name, int64_t preset) {
  const Argument* const given = args.Find(name);
  if (!given) return preset;
  if (!given->ints().empty()) return given->ints()[0];
  return given->floats().empty() ? preset
                                 : static_cast<int64_t>(given->floats()[0]);
}

std::optional<LayerLayout> LayoutOfLayer(const OperatorDef& op, int w_rank) {
  const Arguments args = ArgumentsOf(op);
  const auto number = std::bind_front(IntegerOr, std::cref(args));
  const std::string& type = op.type();
  if (type == "FC" || type == "FCTransposed")
    return LayerLayout{number("axis", 1), number("axis_w", 1), type == "FC"};
  if (number("trans_a", 0) || number("adj_a", 0)) return std::nullopt;
  const bool flips = number("trans_b", 0) || number("adj_b", 0);
  if (type == "MatMul" && number("axis_a", 1) == 1)
    return LayerLayout{1, number("axis_b", 1), flips};
  if ((type == "Dense" || type == "BatchMatMul") && w_rank == 2)
    return LayerLayout{-1, 1, flips};
  return std::nullopt;
}

std::string ActivationOf(const OperatorDef& layer) {
  const Arguments args = ArgumentsOf(layer);
  const Argument* const activation = args.Find("activation");
  std::string type = activation ? activation->strings().at(0) : "none";
  if (type == "none") return "";
  type[0] = static_cast<char>(std::toupper(type[0]));
  return type;
}

}  // namespace doppio::transform
