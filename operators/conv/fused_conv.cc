// What passes turn Conv and ConvTranspose into. Its images have their channels
// last, whatever the order of W, and it gives activation((Conv(X, W) + b) scale
// + shift + residual).

#include "doppio/core/operator.h"
#include "doppio/operators/conv/filters.h"
#include "doppio/operators/conv/forward_pass.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/matmul/fused_activation.h"

namespace doppio::conv {
namespace {

struct FusedConv {
  static constexpr int kBias = 2, kScale = 3, kShift = 4, kResidual = 5;

  FilterArguments filters = {.internal = true};
  matmul::FusedActivation activation;
  ForwardPass forward;

  void Describe(Schema& s) {
    s.Doc("Conv with the operators that follow it.").Input("X").Input("W");
    for (const char* name : {"b", "scale", "shift", "residual"}) {
      s.Input(name, "", kOptional);
    }
    s.Output("Y")
        .NoGradient("it arises after differentiation")
        .OnDevice()
        .Internal()
        .HasEpilogue({.bias = kBias,
                      .scale = kScale,
                      .shift = kShift,
                      .residual = kResidual});
    activation.Describe(s);
    filters.Describe(s);
  }

  void ParseArguments() { activation.ParseArguments(); }

  void Prepare(Shapes& s) {
    const Filtering plan = filters.Plan(s.input(0), s.input(1));
    s.ExpectInput(kBias, {plan.y.channels});
    s.ExpectInput(kResidual, plan.y.shape());
    s.SetOutput(0, plan.y.shape());
    activation.Prepare(s, s.type());
    forward.Prepare(s, filters, plan.kernel);
    if (forward.may_overwrite_residual()) s.AllowInPlace(kResidual, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> b, In<T> scale,
           In<T> shift, In<T> residual, Out<T> y) const {
    kernels::Epilogue<T> epilogue = {scale.data(),
                                     scale.present() ? shift.data() : b.data(),
                                     residual.data(), activation.get()};
    const bool merges = b.present() && scale.present();
    const kernels::DeviceScratch<T> merged(ctx, merges ? b.size() : 0);
    if (merges) {
      kernels::ApplyEpilogue<T>(
          ctx, 1, b.size(), 1, kernels::Epilogue<T>{scale.data(), shift.data()},
          b.data(), merged.data());
      epilogue.bias = merged.data();
    }
    forward.Run<T>(ctx, x.data(), w, epilogue, y.data());
  }
};

}  // namespace

void RegisterFusedConv(Registry& r) {
  r.AddReal<FusedConv>("FusedConv");
  r.AddReal<FusedConv>("FusedConvTranspose",
                       {{.transposed = true, .internal = true}});
}

}  // namespace doppio::conv
