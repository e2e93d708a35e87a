#include "doppio/python/lent_inputs.h"

#include <ranges>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::python {

LentInputs::Kept::Kept(const NetDef& net,
                       const std::vector<std::string>& outputs)
    : names_(outputs.begin(), outputs.end()) {
  names_.insert(net.external_output().begin(), net.external_output().end());
  AddWritten(net);
}

void LentInputs::Kept::AddWritten(const NetDef& net) {
  for (const OperatorDef& op : net.op()) {
    names_.insert(op.output().begin(), op.output().end());
    // Without outputs it writes whatever its file holds.
    is_all_ |= op.type() == "Load" && op.output().empty();
    for (const ArgumentDef& argument : op.arg()) {
      AddWritten(argument.n());
      for (const NetDef& inner : argument.nets()) AddWritten(inner);
    }
  }
}

LentInputs::LentInputs(Workspace& workspace, NamedTensors inputs,
                       const Kept& kept) {
  // All that can fail comes before the first loan, which nothing would undo.
  std::vector<Blob*> blobs;
  for (const auto& [name, tensor] : inputs) {
    const Blob* const blob = workspace.FindBlob(name);
    DOPPIO_ENFORCE(!blob || (blob->is_tensor() && !blob->is_parameter()),
                   "\"{}\" is {}, so it cannot be among a run's inputs", name,
                   blob->is_tensor() ? "a weight" : "no tensor");
  }
  for (const auto& [name, tensor] : inputs) {
    if (kept.Has(name)) workspace.Feed(name, tensor);
    blobs.push_back(kept.Has(name) ? nullptr : &workspace.MutableBlob(name));
  }
  loans_.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!blobs[i]) continue;
    Loan& loan = loans_.emplace_back(Loan{blobs[i], {}});
    if (loan.blob->is_tensor())
      loan.before = std::move(loan.blob->mutable_tensor());
    loan.blob->mutable_tensor() = std::move(inputs[i].second);
  }
}

LentInputs::~LentInputs() {
  for (Loan& loan : std::views::reverse(loans_)) {
    if (loan.before) {
      loan.blob->mutable_tensor() = std::move(*loan.before);
    } else {
      loan.blob->Clear();
    }
  }
}

}  // namespace doppio::python
