// Pooling, and the patches that a convolution sees. Each item gathers
// what it needs, so that nothing is atomic and the order of every sum is fixed.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_IMAGES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_IMAGES_H_

#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/cuda/bodies/indexing.h"

namespace doppio::kernels::cuda {

// A Window that the GPU can walk. Positions count through the whole batch.
struct Sliding {
  struct Axis {
    explicit Axis(const WindowAxis& a)
        : in(a.in),
          out(a.out),
          kernel(a.kernel),
          stride(a.stride),
          dilation(a.dilation),
          pad(a.pad) {}
    Divisor in, out, kernel, stride, dilation;
    int64_t pad;
  };

  explicit Sliding(const Window& window)
      : d(window.axes[0]),
        h(window.axes[1]),
        w(window.axes[2]),
        channels(window.channels),
        taps(window.taps()) {}

  // The input that a tap of an output reads, or -1 for padding.
  DOPPIO_PORTABLE int64_t Source(int64_t output, int64_t tap) const {
    const int64_t x = Source(w, output % w.out, tap % w.kernel);
    output = output / w.out;
    tap = tap / w.kernel;
    const int64_t y = Source(h, output % h.out, tap % h.kernel);
    output = output / h.out;
    tap = tap / h.kernel;
    const int64_t z = Source(d, output % d.out, tap);
    if (x < 0 || y < 0 || z < 0) return -1;
    return ((output / d.out * d.in + z) * h.in + y) * w.in + x;
  }

  // Calls visit(input) for all that an undilated window covers.
  template <class Visit>
  DOPPIO_PORTABLE void ForInputs(int64_t output, const Visit& visit) const {
    const Range xs = Covered(w, output % w.out),
                ys = Covered(h, output / w.out % h.out),
                zs = Covered(d, output / w.out / h.out % d.out);
    const int64_t image = output / w.out / h.out / d.out;
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x)
          visit(((image * d.in + z) * h.in + y) * w.in + x);
      }
    }
  }
  // How many those are.
  DOPPIO_PORTABLE int64_t CountInputs(int64_t output) const {
    const Range xs = Covered(w, output % w.out),
                ys = Covered(h, output / w.out % h.out),
                zs = Covered(d, output / w.out / h.out % d.out);
    return (xs.end - xs.begin) * (ys.end - ys.begin) * (zs.end - zs.begin);
  }

  // Calls visit(output, tap) for all that read an input.
  template <class Visit>
  DOPPIO_PORTABLE void ForReaders(int64_t input, const Visit& visit) const {
    const int64_t image = input / w.in / h.in / d.in;
    ForReaders(d, input / w.in / h.in % d.in, [&](int64_t z, int64_t r) {
      ForReaders(h, input / w.in % h.in, [&](int64_t y, int64_t s) {
        ForReaders(w, input % w.in, [&](int64_t x, int64_t t) {
          visit(((image * d.out + z) * h.out + y) * w.out + x,
                (r * h.kernel + s) * w.kernel + t);
        });
      });
    });
  }

  Axis d, h, w;
  Divisor channels, taps;

 private:
  struct Range {
    int64_t begin, end;
  };

  DOPPIO_PORTABLE static int64_t Source(const Axis& a, int64_t o, int64_t t) {
    const int64_t at = o * a.stride + t * a.dilation - a.pad;
    return at < a.in ? at : -1;
  }
  DOPPIO_PORTABLE static Range Covered(const Axis& a, int64_t o) {
    const int64_t first = o * a.stride - a.pad;
    return {Max<int64_t>(first, 0), Min<int64_t>(first + a.kernel, a.in)};
  }
  template <class Visit>
  DOPPIO_PORTABLE static void ForReaders(const Axis& a, int64_t at,
                                         const Visit& visit) {
    at += a.pad;
    if (at < 0) return;
    for (int64_t o = Min(at / a.stride, a.out - 1); o >= 0; --o) {
      const int64_t reach = at - o * a.stride;
      if (reach > (a.kernel - 1) * a.dilation) return;
      if (reach % a.dilation == 0) visit(o, reach / a.dilation);
    }
  }
};

template <class T>
DOPPIO_PORTABLE T Activate(Activation activation, T x) {
  switch (activation.kind) {  // clang-format off
    case Activation::kRelu: return Max<T>(x, 0);
    case Activation::kTanh: return std::tanh(x);
    case Activation::kSigmoid: return Sigmoid(x);
    default: return x;
  }  // clang-format on
}

template <class T>
struct FinishElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    const int64_t c = i / inner % channels;
    T v = x[i];
    if (epilogue.scale) v *= epilogue.scale[c];
    if (epilogue.bias) v += epilogue.bias[c];
    if (epilogue.residual) v += epilogue.residual[i];
    y[i] = Activate(epilogue.activation, v);
  }
  Divisor channels, inner;
  Epilogue<T> epilogue;
  const T* x;
  T* y;
};

enum class Pooling { kMax, kAtMaxima, kAverage, kAverageWithPadding };

// Divides each element of v, which is laid out like y, by the number of its
// window's elements that equal y. A NaN counts as one.
template <class T>
struct DivideAmongMaxima {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    int64_t count = 0;
    s.ForInputs(i / s.channels, [&](int64_t input) {
      count += x[input * s.channels + i % s.channels] == y[i];
    });
    shares[i] = v[i] / static_cast<T>(Max<int64_t>(count, 1));
  }
  Sliding s;
  const T *x, *y, *v;
  T* shares;
};

// An item is an element of the result. For kMax and the averages `v` is the
// image; for kAtMaxima it is what is summed where x equals y.
template <class T>
struct PoolWindow {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    const int64_t output = i / s.channels, c = i % s.channels;
    T total = form == Pooling::kMax ? -std::numeric_limits<T>::infinity() : 0;
    const T share = form == Pooling::kAverage ? T{1} / s.CountInputs(output)
                    : form == Pooling::kAverageWithPadding
                        ? T{1} / int64_t{s.taps}
                        : 1;
    s.ForInputs(output, [&](int64_t input) {
      const int64_t at = input * s.channels + c;
      if (form == Pooling::kMax) {
        total = Max(total, v[at]);
      } else if (form != Pooling::kAtMaxima || x[at] == y[i]) {
        total += v[at] * share;
      }
    });
    result[i] = total;
  }
  Sliding s;
  Pooling form;
  const T *x, *y, *v;
  T* result;
};

// The adjoint of the linear forms. An item is an element of the image.
template <class T>
struct UnpoolElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    T total = 0;
    s.ForReaders(i / s.channels, [&](int64_t output, int64_t /*tap*/) {
      const int64_t at = output * s.channels + i % s.channels;
      if (form != Pooling::kAtMaxima) {
        total += dy[at] / (form == Pooling::kAverage ? s.CountInputs(output)
                                                     : int64_t{s.taps});
      } else if (x[i] == y[at]) {
        total += dy[at];
      }
    });
    dx[i] = total;
  }
  Sliding s;
  Pooling form;
  const T *x, *y, *dy;
  T* dx;
};

// The patches of a Convolution: a row for each output position, with columns in
// the order of a filter's weights, for each group in turn.
struct Filtering {
  explicit Filtering(const Convolution& conv)
      : s(conv.window),
        group_channels(conv.group_channels()),
        columns(conv.window.channels * conv.window.taps()),
        taps_first(conv.taps_first) {}

  DOPPIO_PORTABLE int64_t Column(int64_t channel, int64_t tap) const {
    if (!taps_first) return channel * s.taps + tap;
    return (channel / group_channels * s.taps + tap) * group_channels +
           channel % group_channels;
  }
  // The other way round.
  DOPPIO_PORTABLE int64_t TapOf(int64_t column) const {
    return (taps_first ? column / group_channels : column) % s.taps;
  }
  DOPPIO_PORTABLE int64_t ChannelOf(int64_t column) const {
    if (!taps_first) return column / s.taps;
    return column / s.taps / group_channels * group_channels +
           column % group_channels;
  }

  Sliding s;
  Divisor group_channels, columns;
  bool taps_first;
};

// An item is an element of the patches, which begin at the output `first`.
template <class T>
struct PatchElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    const int64_t column = i % f.columns,
                  source = f.s.Source(first + i / f.columns, f.TapOf(column));
    patches[i] =
        source < 0 ? 0 : x[source * f.s.channels + f.ChannelOf(column)];
  }
  Filtering f;
  int64_t first;
  const T* x;
  T* patches;
};

// Adds the adjoint of that to x. An item is an element of x, from `begin` on.
template <class T>
struct AddPatches {
  DOPPIO_PORTABLE void operator()(int64_t item) const {
    const int64_t i = begin + item;
    T sum = x[i];
    f.s.ForReaders(i / f.s.channels, [&](int64_t output, int64_t tap) {
      const int64_t row = output - first;
      if (row >= 0 && row < rows)
        sum += patches[row * f.columns + f.Column(i % f.s.channels, tap)];
    });
    x[i] = sum;
  }
  Filtering f;
  int64_t first, rows, begin;
  const T* patches;
  T* x;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_IMAGES_H_
