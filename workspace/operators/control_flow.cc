// Operators that run nets, in the workspace of the net that they stand in.

#include <memory>

#include "doppio/core/registry.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/condition.h"
#include "doppio/workspace/operators/families.h"

namespace doppio {
namespace {

// A net among the arguments, which is made when it is first reached.
struct Subnet {
  void Run(std::string_view name, const BlobOperands& operands) {
    if (!def) return;
    InContext(name, [&] {
      if (!net) {
        // The outer net may read whatever this one writes.
        NetDef keeping_all = *def;
        keeping_all.clear_external_output();
        net = std::make_shared<Net>(
            *operands.workspace, keeping_all,
            NetOptions{.device = operands.context.device,
                       .threads = operands.context.threads});
      }
      net->Run();
    });
  }

  std::shared_ptr<const NetDef> def;
  std::shared_ptr<Net> net;
};

void DescribeBlobs(Schema& s) {
  s.HasEffects()
      .NoGradient("a backward pass cannot go through control flow.")
      .Input("condition", "One bool.", kNoGradient)
      .Input("read", "What the nets read; it need not be listed.",
             kVariadic | kOptional)
      .Output("written", "What they write, likewise.", kVariadic | kOptional);
}

struct If {
  Subnet then_net, else_net;

  void Describe(Schema& s) {
    DescribeBlobs(s.Doc("Runs one of two nets."));
    s.Arg("then_net", &then_net.def, "Runs if the condition holds.")
        .Required()
        .Arg("else_net", &else_net.def, "Runs if it does not.");
  }

  void RunOnBlobs(const BlobOperands& operands) {
    if (IsTrue(*operands.workspace, operands.input_names[0])) {
      then_net.Run("then_net", operands);
    } else {
      else_net.Run("else_net", operands);
    }
  }
};

struct While {
  Subnet loop_net, cond_net;

  void Describe(Schema& s) {
    DescribeBlobs(s.Doc("Runs a net for as long as the condition holds."));
    s.Arg("loop_net", &loop_net.def, "The body.")
        .Required()
        .Arg("cond_net", &cond_net.def,
             "Runs before each look at the condition.");
  }

  void RunOnBlobs(const BlobOperands& operands) {
    while (true) {
      cond_net.Run("cond_net", operands);
      if (!IsTrue(*operands.workspace, operands.input_names[0])) return;
      loop_net.Run("loop_net", operands);
      InterruptHook::Poll();
    }
  }
};

}  // namespace

void RegisterControlFlow(Registry& r) {
  r.Add<If>("If");
  r.Add<While>("While");
}

}  // namespace doppio
