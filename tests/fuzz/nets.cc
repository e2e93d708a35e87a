// The target that runs nets.

#include <algorithm>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/quiet.h"
#include "doppio/tests/fuzz/small.h"
#include "doppio/tests/fuzz/targets.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/draw.h"
#include "doppio/workspace/net.h"

namespace doppio::fuzz {
namespace {

// The net's arguments are its inputs: ints is the shape, and t has the type and
// values. With an i, one is a parameter. num_workers chooses how it runs.
void RunNet(std::string_view input) {
  const QuietProtobuf quiet;
  NetDef def;
  DOPPIO_ENFORCE(def.ParseFromString(std::string(input)), "no net");
  Workspace workspace(SmallOperators());
  std::vector<GradientName> floats;
  for (const ArgumentDef& arg : def.arg()) {
    const TensorProto& t = arg.t();
    const DType dtype = FromDataType(t.data_type());
    const std::vector<int64_t> dims(arg.ints().begin(), arg.ints().end());
    workspace.Feed(arg.name(), t.float_data().empty()
                                   ? Filled(dtype, dims, arg.t().int64_data())
                                   : Filled(dtype, dims, t.float_data()));
    workspace.MutableBlob(arg.name()).set_is_parameter(arg.i() > 0);
    if (IsFloat(dtype)) floats.push_back({arg.name(), ""});
  }
  def.clear_arg();
  const unsigned mode = def.num_workers();
  if (mode & 1 && def.op_size() > 0 && def.op().rbegin()->output_size() > 0) {
    def = WithBackwardPass(def, {{def.op().rbegin()->output(0), ""}}, floats,
                           SmallOperators());
  }
  Net net(workspace, def,
          {.device = mode & 2 ? &FindDevice("cpu:baseline") : &CpuDevice(),
           .threads = 1,
           .optimize = !(mode & 4)});
  net.Run();
}

void AddInput(NetDef& net, const std::string& name, const Tensor& tensor) {
  ArgumentDef& arg = *net.add_arg();
  arg.set_name(name);
  arg.set_i(0);
  arg.mutable_ints()->Add(tensor.shape().begin(), tensor.shape().end());
  TensorProto& t = *arg.mutable_t();
  t.set_data_type(
      static_cast<TensorProto::DataType>(ToDataType(tensor.dtype())));
  const Tensor values = tensor.Cast(DType::kFloat32);
  for (int i = 0; i < std::min<int64_t>(values.size(), 16); ++i) {
    const float value = values.data<float>()[i];
    IsFloat(tensor.dtype()) ? t.add_float_data(value)
                            : t.add_int64_data(static_cast<int64_t>(value));
  }
}

// Each operator's examples, at small sizes.
Inputs Nets() {
  Inputs seeds;
  const Registry& registry = SmallOperators();
  for (const std::string& name : registry.Names()) {
    const OperatorKind& kind = registry.Get(name);
    if (kind.run_on_blobs) continue;
    std::set<size_t> seen;
    for (const check::Recipe& recipe : check::RecipesFor(kind, 0, {})) {
      if (!seen.insert(recipe.example).second) continue;
      for (const auto& trial : check::TrialsFor(registry, kind, recipe)) {
        NetDef net = *trial.subject.net;
        for (size_t i = 0; i < trial.subject.inputs.size(); ++i)
          AddInput(net, trial.subject.input_names[i], trial.subject.inputs[i]);
        net.set_num_workers(static_cast<int>(seeds.size() % 4));
        seeds.push_back(net.SerializeAsString());
      }
    }
  }
  return seeds;
}

// Now and then adds what bytes would not find: an operator, or an argument.
std::string MutateNet(const std::string& input, uint64_t seed) {
  const QuietProtobuf quiet;
  const Random random(~seed);
  NetDef net;
  if (random.Below(0, 4) > 0 || !net.ParseFromString(input) || net.op().empty())
    return MutateMessage(input, seed);
  const OperatorDef& last = *net.op().rbegin();
  const OperatorKind* kind = SmallOperators().Find(last.type());
  if (kind && !kind->schema.args.empty() && random.Below(1, 2) == 0) {
    const auto& specs = kind->schema.args;
    const ArgumentSpec& spec = specs[random.Below(2, specs.size())];
    const auto value = static_cast<int64_t>(random.Below(3, 4));
    *net.mutable_op()->rbegin()->add_arg() = ToProto(
        !spec.choices.empty()
            ? Argument(spec.name, spec.choices[value % spec.choices.size()])
        : spec.kind.starts_with("a list")
            ? Argument(spec.name,
                       std::vector<int64_t>(random.Below(4, 5), value))
            : Argument(spec.name, value));
    return net.SerializeAsString();
  }
  static const std::vector<std::string> types = SmallOperators().Names();
  const Schema& schema =
      SmallOperators().Get(types[random.Below(2, types.size())]).schema;
  std::vector<std::string> blobs(last.output().begin(), last.output().end());
  blobs.insert(blobs.end(), last.input().begin(), last.input().end());
  std::vector<std::string> inputs;
  for (const Port& port : schema.inputs) {
    if (blobs.empty() || port.Is(kOptional)) break;
    inputs.push_back(
        blobs[inputs.empty() ? 0
                             : random.Below(3 + inputs.size(), blobs.size())]);
  }
  const std::string output = blobs.empty() || random.Below(3, 2)
                                 ? fmt::format("v{}", net.op_size())
                                 : blobs[0];
  *net.add_op() = MakeOperator(schema.name, inputs, {output});
  net.clear_external_output();
  net.add_external_output(output);
  return net.SerializeAsString();
}

}  // namespace

const Target kNet = {"net", RunNet, Nets, MutateNet};

}  // namespace doppio::fuzz
