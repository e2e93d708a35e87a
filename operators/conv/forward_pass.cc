#include "doppio/operators/conv/forward_pass.h"

#include <string>
#include <type_traits>

#include "doppio/operators/kernels/transposed_convolution.h"
#include "doppio/operators/kernels/winograd.h"

namespace doppio::conv {
namespace {

std::string KeyOfPacked(std::string_view form,
                        const kernels::Convolution& conv) {
  return fmt::format("{} {} {} {} {} {}", form, conv.filters, conv.groups,
                     conv.window.channels, conv.window.taps(), conv.taps_first);
}

template <class T, auto kFunction>
Shapes::Deriver DeriverOf(const kernels::Convolution& conv) {
  return [conv](const Context& ctx, const void* from, void* to) {
    kFunction(ctx, conv, static_cast<const T*>(from), static_cast<T*>(to));
  };
}

void PackWithGains(const Context& ctx, const kernels::Convolution& conv,
                   const float* w, float* packed) {
  kernels::PackFilters(ctx, conv, w, packed);
  kernels::AppendGains(ctx, conv, packed);
}

}  // namespace

void ForwardPass::Prepare(Shapes& s, const FilterArguments& filters,
                          const kernels::Convolution& conv) {
  conv_ = conv;
  s.SetMultiplyAdds(conv.multiply_adds());
  const bool packs = s.is_constant(1) && s.input(1).size() > 0;
  const bool is_single = s.type() == DType::kFloat32;
  if (filters.transposed) {
    method_ =
        packs && kernels::HasPhases(conv) ? Method::kPhases : Method::kAdjoint;
  }
  if (!packs || method_ == Method::kAdjoint) return;
  // Only the passes may give up accuracy.
  if (method_ == Method::kDirect && is_single && filters.internal &&
      kernels::SuitsWinograd(conv)) {
    // The form is the same for all images, so W is packed only once.
    const int64_t size = kernels::PackedFiltersSize<float>(s.context(), conv) +
                         conv.window.channels;
    s.Derive(1, KeyOfPacked("filters and gains", conv),
             CheckedMul(size, sizeof(float)),
             DeriverOf<float, PackWithGains>(conv),
             DeriverOf<float, kernels::UnpackFilters>(conv));
    if (kernels::WinogradPays(conv)) method_ = Method::kWinograd;
  } else if (is_single) {
    Pack<float>(s);
  } else {
    Pack<double>(s);
  }
}

template <class T>
void ForwardPass::Pack(Shapes& s) const {
  if (method_ == Method::kDirect) {
    return s.Rearrange(
        1, KeyOfPacked("filters", conv_),
        CheckedMul(kernels::PackedFiltersSize<T>(s.context(), conv_),
                   sizeof(T)),
        DeriverOf<T, kernels::PackFilters<T>>(conv_));
  }
  std::string key = KeyOfPacked("phases", conv_);
  for (const kernels::WindowAxis& axis : conv_.window.axes)
    key += fmt::format(" {}/{}", axis.kernel, axis.stride);
  s.Rearrange(
      1, key,
      CheckedMul(kernels::PackedPhasesSize<T>(s.context(), conv_), sizeof(T)),
      DeriverOf<T, kernels::PackPhases<T>>(conv_));
}

template <class T>
void ForwardPass::Run(const Context& ctx, const T* x, In<T> w,
                      const kernels::Epilogue<T>& epilogue, T* y) const {
  const T* const packed = static_cast<const T*>(w.derived());
  if constexpr (std::is_same_v<T, float>) {
    if (method_ == Method::kWinograd)
      return kernels::WinogradConvolve(ctx, conv_, x, packed, epilogue, y);
  }
  if (method_ == Method::kDirect)
    return kernels::Convolve<T>(ctx, conv_, x, w.data(), packed, epilogue, y);
  if (method_ == Method::kPhases)
    return kernels::ConvolvePhases<T>(ctx, conv_, x, packed, epilogue, y);
  kernels::InputGradient<T>(ctx, conv_, x, w.data(), y);
  if (epilogue.scale || epilogue.bias || epilogue.residual ||
      epilogue.activation != kernels::Activation::kNone) {
    kernels::ApplyEpilogue<T>(ctx, conv_.window.batch * conv_.window.inputs(),
                              conv_.window.channels, 1, epilogue, y, y);
  }
}

template void ForwardPass::Run(const Context&, const float*, In<float>,
                               const kernels::Epilogue<float>&, float*) const;
template void ForwardPass::Run(const Context&, const double*, In<double>,
                               const kernels::Epilogue<double>&, double*) const;

}  // namespace doppio::conv
