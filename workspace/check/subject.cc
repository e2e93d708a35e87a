#include "doppio/workspace/check/subject.h"

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/net.h"

namespace doppio::check {
namespace {

class Session {
 public:
  Session(const Subject& subject, const Setting& setting)
      : input_names_(subject.input_names),
        output_names_(subject.output_names),
        first_parameter_(setting.first_parameter),
        workspace_(*subject.registry),
        net_(Fed(subject.inputs), *subject.net,
             {output_names_, setting.device ? setting.device : &CpuDevice(),
              setting.threads, setting.optimize}) {}

  Tensors Run(const Tensors& inputs) {
    InterruptHook::Poll();
    Fed(inputs);
    net_.Run();
    Tensors outputs;
    for (const std::string& name : output_names_) {
      outputs.push_back(workspace_.Fetch(name));
    }
    return outputs;
  }

  Net& net() { return net_; }

 private:
  Workspace& Fed(const Tensors& inputs) {
    workspace_.Seed(0);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (first_parameter_ >= 0 && i >= first_parameter_) {
        workspace_.FeedParameter(input_names_[i], inputs[i]);
      } else {
        workspace_.Feed(input_names_[i], inputs[i]);
      }
    }
    return workspace_;
  }

  std::vector<std::string> input_names_, output_names_;
  int first_parameter_;
  Workspace workspace_;
  Net net_;
};

}  // namespace

std::string Setting::ToString() const {
  return fmt::format("on {}, {} thread{}{}{}", device ? device->name : "cpu",
                     threads, threads == 1 ? "" : "s",
                     optimize ? ", rewritten" : "",
                     first_parameter >= 0 ? ", with parameters" : "");
}

Tensor WithoutNarrowFloats(Tensor tensor) {
  if (IsNarrow(tensor.dtype()) && IsFloat(tensor.dtype()))
    return tensor.Cast(DType::kFloat32);
  return tensor;
}

NetDef WithFloatsOf(DType least, NetDef net) {
  for (OperatorDef& op : *net.mutable_op()) {
    for (ArgumentDef& arg : *op.mutable_arg()) {
      if (arg.has_n()) *arg.mutable_n() = WithFloatsOf(least, arg.n());
      if (arg.name() != "to" && arg.name() != "dtype") continue;
      for (const DType given : {DType::kFloat16, DType::kBFloat16,
                                DType::kFloat32, DType::kComplex64}) {
        if (arg.i() != ToDataType(given) && arg.s() != Name(given)) continue;
        const DType wide = least == DType::kFloat64 ? InDoublePrecision(given)
                                                    : Widened(given);
        arg.clear_s();
        arg.set_i(ToDataType(wide));
      }
    }
  }
  return net;
}

Function Runner(const Subject& subject, const Setting& setting) {
  return [session = std::make_shared<Session>(subject, setting)](
             const Tensors& inputs) { return session->Run(inputs); };
}

Tensors Run(const Subject& subject, const Setting& setting) {
  return Session(subject, setting).Run(subject.inputs);
}

Function Precise(const Subject& subject) {
  return [&subject, run = Function(),
          widens = true](const Tensors& wide) mutable -> Tensors {
    if (!run) {
      run = Runner(subject);
      try {
        return run(wide);
      } catch (const Error&) {
        widens = false;
      }
    }
    if (widens) return run(wide);
    Tensors own;
    for (size_t i = 0; i < wide.size(); ++i) {
      own.push_back(wide[i].Cast(subject.inputs[i].dtype()));
    }
    return run(own);
  };
}

Comparer ComparerOf(const Subject& subject) {
  return Comparer(subject.output_names, subject.inputs, {Precise(subject)});
}

double MultiplyAdds(const Subject& subject) {
  double count = 0;
  for (const StepProfile& step : Session(subject, {}).net().Profile()) {
    count += step.multiply_adds;
  }
  return count;
}

}  // namespace doppio::check
