// What passes turn Conv into. Its images have their channels last, whatever the
// order of W, and it gives activation((Conv(X, W) + b) scale + shift +
// residual).

#include "doppio/core/operator.h"
#include "doppio/operators/conv/filters.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/kernels/winograd.h"
#include "doppio/operators/matmul/fused_activation.h"

namespace doppio::conv {
namespace {

struct FusedConv {
  static constexpr int kScale = 3, kShift = 4, kResidual = 5;

  FilterArguments filters = {.internal = true};
  matmul::FusedActivation activation;
  kernels::Convolution conv;
  int winograd = 0;

  void Describe(Schema& s) {
    s.Doc("Conv with the operators that follow it.").Input("X").Input("W");
    for (const char* name : {"b", "scale", "shift", "residual"}) {
      s.Input(name, "", kOptional);
    }
    s.Output("Y")
        .NoGradient("it arises after differentiation")
        .OnDevice()
        .Internal()
        .HasEpilogue({.scale = kScale, .shift = kShift, .residual = kResidual});
    activation.Describe(s);
    filters.Describe(s);
  }

  void ParseArguments() { activation.ParseArguments(); }

  void Prepare(Shapes& s) {
    const Filtering plan = filters.Plan(s.input(0), s.input(1));
    conv = plan.kernel;
    s.ExpectInput(kResidual, plan.y.shape());
    s.SetOutput(0, plan.y.shape());
    s.AllowInPlace(kResidual, 0);
    activation.Prepare(s, s.type());
    s.SetMultiplyAdds(conv.multiply_adds());
    if (s.is_constant(1) && s.type() == DType::kFloat32) {
      winograd = kernels::WinogradTile(conv);
    }
    if (winograd == 0) return PackIfConstant(s, conv);
    s.Derive(
        1,
        fmt::format("winograd {} {} {}", winograd, conv.filters,
                    conv.taps_first),
        CheckedMul(kernels::WinogradFiltersSize(s.context(), conv, winograd),
                   sizeof(float)),
        [conv = conv, m = winograd](const Context& ctx, const void* w,
                                    void* result) {
          kernels::WinogradFilters(ctx, conv, m, static_cast<const float*>(w),
                                   static_cast<float*>(result));
        });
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
    const T* packed = static_cast<const T*>(w.derived());
    if constexpr (std::is_same_v<T, float>) {
      if (winograd != 0) {
        if (kernels::WinogradIsAccurate(ctx, conv, winograd, x.data(),
                                        packed)) {
          return kernels::WinogradConvolve(ctx, conv, winograd, x.data(),
                                           packed, epilogue, y.data());
        }
        packed = nullptr;
      }
    }
    kernels::Convolve<T>(ctx, conv, x.data(), w.data(), packed, epilogue,
                         y.data());
  }
};

}  // namespace

void RegisterFusedConv(Registry& r) { r.AddReal<FusedConv>("FusedConv"); }

}  // namespace doppio::conv
