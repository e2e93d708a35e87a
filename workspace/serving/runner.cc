#include "doppio/workspace/serving/runner.h"

#include "doppio/core/internal/random_state.h"

namespace doppio::serving {

Runner::Runner(const Function& function)
    : function_(function),
      workspace_(&function.weights),
      session_(function.compiled, workspace_),
      random_(&workspace_.MutableBlob(kRandomStateBlob)) {
  const auto has = [](const Names& names, const std::string& name) {
    return std::ranges::find(names, name) != names.end();
  };
  for (const std::string& name : function.inputs) {
    inputs_.push_back(
        {&workspace_.MutableBlob(name),
         !function.overwritten.contains(name) && !has(function.outputs, name)});
  }
  for (const std::string& name : function.outputs) {
    outputs_.push_back(
        {&workspace_.MutableBlob(name), !function.read.contains(name)});
  }
  for (const std::string& name : function.overwritten) {
    if (has(function.inputs, name)) continue;
    overwritten_weights_.emplace_back(&workspace_.MutableBlob(name),
                                      &function.weights.GetBlob(name));
  }
  for (const Function::Carried& carried : function.carried) {
    carries_.emplace_back(workspace_.MutableBlob(carried.state),
                          workspace_.MutableBlob(carried.next));
  }
  session_.SetCarries(carries_);
  random_->mutable_tensor().Reset({DType::kInt64, {2}});
  SetRandomState(function.first_random_state);
}

std::vector<Tensor> Runner::TakeResults() {
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Port& port = outputs_[i];
    // The next run allocates another, which costs less than a copy.
    const bool moves = port.in_place && port.blob->is_tensor() &&
                       &Result(i).memory() == &HostMemory();
    results.push_back(moves ? std::move(port.blob->mutable_tensor())
                            : Result(i).To(HostMemory()));
  }
  return results;
}

bool Runner::MayChange(const Tensor& tensor) const {
  const auto is_in = [&](const Blob& blob) {
    return blob.is_tensor() && Overlap(tensor, blob.tensor());
  };
  return std::ranges::any_of(outputs_,
                             [&](const Port& p) { return is_in(*p.blob); }) ||
         std::ranges::any_of(carries_, [&](const executor::Carry& carry) {
           return is_in(carry.state());
         });
}

}  // namespace doppio::serving
