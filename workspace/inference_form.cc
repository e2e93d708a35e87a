#include "doppio/workspace/inference_form.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

enum class Where { kEverywhere, kIfUnstated };

// Appends to `net` a SpatialBN that gives only Y. Its running statistics do not
// move and are those that it uses, so its other outputs follow from them.
void AddWithoutStatistics(OperatorDef def, const OperatorKind& kind,
                          NetDef& net) {
  constexpr int kMeanInput = 3, kSavedInverseDeviation = 4;
  OperatorDef& added = *net.add_op() = def;
  while (added.output_size() > 1) added.mutable_output()->RemoveLast();
  if (def.input_size() < kMeanInput + 2) return;
  for (int i = 1; i < def.output_size(); ++i) {
    const std::string &from = def.input(kMeanInput + (i - 1) % 2),
                      &to = def.output(i);
    if (to.empty() || to == from) continue;
    if (i != kSavedInverseDeviation) {
      *net.add_op() = MakeOperator("Copy", {from}, {to});
      continue;
    }
    const double epsilon =
        Node{.kind = &kind, .args = ArgumentsOf(def)}.Float("epsilon");
    *net.add_op() = MakeOperator(
        "Formula", {from}, {to},
        {{"formula", fmt::format("v -> 1 / sqrt(v + {})", epsilon)}});
  }
}

void SetIsTest(NetDef& net, Where where, const Registry& registry) {
  google::protobuf::RepeatedPtrField<OperatorDef> operators;
  operators.Swap(net.mutable_op());
  for (OperatorDef& def : operators) {
    for (ArgumentDef& arg : *def.mutable_arg()) {
      if (arg.has_n()) SetIsTest(*arg.mutable_n(), where, registry);
    }
    const OperatorKind* kind = registry.Find(def.type());
    const auto given =
        std::ranges::find(*def.mutable_arg(), "is_test", &ArgumentDef::name);
    const bool is_stated = given != def.mutable_arg()->end();
    const bool changes = kind && kind->schema.FindArg("is_test") &&
                         (!is_stated || where == Where::kEverywhere);
    if (changes) {
      ArgumentDef& is_test = is_stated ? *given : *def.add_arg();
      is_test = ToProto({"is_test", 1});
    }
    if (changes && def.type() == "SpatialBN") {
      AddWithoutStatistics(std::move(def), *kind, net);
    } else {
      *net.add_op() = std::move(def);
    }
  }
}

// `blobs` has those that earlier nets name, and gets this one's.
bool HasBackwardPass(const NetDef& net, const Registry& registry,
                     std::set<std::string_view>& blobs) {
  constexpr std::string_view kSuffix = "_grad";
  for (const OperatorDef& def : net.op()) {
    const OperatorKind* kind = registry.Find(def.type());
    if (def.is_gradient_op() || (kind && !kind->schema.gradient_of.empty()))
      return true;
    blobs.insert(def.input().begin(), def.input().end());
    for (const std::string_view name : def.output()) {
      if (name.ends_with(kSuffix) &&
          blobs.contains(name.substr(0, name.size() - kSuffix.size())))
        return true;
      blobs.insert(name);
    }
    for (const ArgumentDef& arg : def.arg()) {
      if (HasBackwardPass(arg.n(), registry, blobs)) return true;
    }
  }
  return false;
}

}  // namespace

NetDef InferenceForm(const NetDef& net, const Registry& registry) {
  NetDef form = net;
  SetIsTest(form, Where::kEverywhere, registry);
  return form;
}

NetDef InferenceByDefault(const NetDef& net, const Registry& registry) {
  NetDef form = net;
  std::set<std::string_view> blobs;
  if (!HasBackwardPass(net, registry, blobs))
    SetIsTest(form, Where::kIfUnstated, registry);
  return form;
}

PlanDef InferenceByDefault(const PlanDef& plan, const Registry& registry) {
  std::set<std::string_view> blobs;
  for (const NetDef& net : plan.network()) {
    if (HasBackwardPass(net, registry, blobs)) return plan;
  }
  PlanDef form = plan;
  for (NetDef& net : *form.mutable_network())
    SetIsTest(net, Where::kIfUnstated, registry);
  return form;
}

}  // namespace doppio
