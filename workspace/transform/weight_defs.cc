#include "doppio/workspace/transform/weight_defs.h"

#include <cmath>

#include "doppio/core/internal/text.h"

namespace doppio::transform {

WeightDef& DescriptionOf(NetDef& net, const std::string& name) {
  for (WeightDef& weight : *net.mutable_weight()) {
    if (weight.name() == name) return weight;
  }
  net.add_weight()->set_name(name);
  return *net.mutable_weight()->rbegin();
}

bool FitsWeight(const WeightDef& weight, const std::string& pattern) {
  return FitsPattern(weight.name(), pattern) ||
         (weight.has_alias() && FitsPattern(weight.alias(), pattern));
}

Tensor RandomWeight(const TensorType& type, int64_t inputs, Random random) {
  Tensor weight(DType::kFloat64, type.shape);
  for (int64_t i = 0; double& x : weight.values<double>())
    x = (2 * random.Uniform(i++) - 1) / std::sqrt(inputs);
  return weight.Cast(type.dtype);
}

void FeedMergedWeights(const NetDef& net, std::set<std::string> given,
                       Workspace& workspace) {
  for (const WeightDef& weight : net.weight()) {
    if (weight.has_copy_of() && given.contains(weight.copy_of()) &&
        given.insert(weight.name()).second)
      workspace.FeedParameter(weight.name(), workspace.Fetch(weight.copy_of()));
  }
}

}  // namespace doppio::transform
