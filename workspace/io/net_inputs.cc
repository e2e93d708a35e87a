#include "doppio/workspace/io/net_inputs.h"

#include <algorithm>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/io/table_cells.h"

namespace doppio::io {

void NetInputs::Add(const NetDef& net,
                    const std::vector<std::string>& fetched) {
  names_.insert(net.external_input().begin(), net.external_input().end());
  std::set<std::string_view> written = {""};
  const auto read = [&](const auto& names) {
    for (const std::string& name : names) {
      if (!written.contains(name)) names_.insert(name);
    }
  };
  for (const OperatorDef& op : net.op()) {
    read(op.input());
    // A Load may lack a blob, and a net among the arguments may not run.
    bool may_skip_outputs = op.type() == "Load";
    for (const ArgumentDef& arg : op.arg()) {
      if (!arg.has_n()) continue;
      may_skip_outputs = true;
      NetInputs inner;
      inner.Add(arg.n());
      read(inner.names_);
      for (const OperatorDef& inner_op : arg.n().op()) read(inner_op.output());
    }
    if (may_skip_outputs) {
      read(op.output());
    } else {
      written.insert(op.output().begin(), op.output().end());
    }
  }
  read(net.external_output());
  read(fetched);
}

void NetInputs::Add(const PlanDef& plan,
                    const std::vector<std::string>& fetched) {
  names_.insert(fetched.begin(), fetched.end());
  for (const NetDef& net : plan.network()) Add(net);
  for (const ExecutionStep& step : plan.execution_step()) AddStopBlobs(step);
}

void NetInputs::AddStopBlobs(const ExecutionStep& step) {
  if (step.has_should_stop_blob()) names_.insert(step.should_stop_blob());
  for (const ExecutionStep& substep : step.substep()) AddStopBlobs(substep);
}

void NetInputs::EnforceTakesAny(std::vector<std::string> names) const {
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with("doppio/");
  });
  const auto is_input = [&](const std::string& name) { return Takes(name); };
  if (names.empty() || std::ranges::any_of(names, is_input)) return;
  const std::vector<std::string> inputs(names_.begin(), names_.end());
  Fail(ErrorCode::kNotFound, "{} (the net takes {}){}",
       names.size() == 1
           ? fmt::format("there is no input or weight \"{}\"", names[0])
           : "none of its tensors is an input or weight: " + FirstFew(names),
       FirstFew(inputs), Suggestion(names[0], inputs));
}

}  // namespace doppio::io
