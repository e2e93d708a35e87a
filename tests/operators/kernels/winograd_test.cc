// Winograd's algorithm on all that suits it, also where it would not be chosen.

#include "doppio/operators/kernels/winograd.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "doppio/core/device.h"

namespace doppio::kernels {
namespace {

class Winograd : public testing::Test {
 protected:
  int64_t Size(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(engine_);
  }
  std::vector<float> Numbers(int64_t count) {
    std::vector<float> numbers(count);
    for (float& x : numbers) x = std::normal_distribution<float>()(engine_);
    return numbers;
  }

  // The image may be empty, and a window may hold nothing but padding.
  WindowAxis Axis(int64_t taps, int64_t most) {
    WindowAxis axis = {.in = Size(0, most),
                       .kernel = taps,
                       .dilation = Size(1, 3),
                       .pad = Size(0, 4)};
    axis.out = std::max<int64_t>(
        axis.in + axis.pad + Size(0, 4) - (taps - 1) * axis.dilation, 1);
    return axis;
  }

  Convolution Draw(bool square) {
    Convolution conv = {
        {Size(1, 3), Size(24, 70)}, Size(24, 90), 1, Size(0, 1) == 1};
    auto& axes = conv.window.axes;
    for (WindowAxis& axis : axes) axis.in = axis.out = Size(1, 2);
    if (square) {
      for (const int i : {1, 2}) axes[i] = Axis(3, 14);
    } else {
      axes[Size(0, 2)] = Axis(Size(2, 7), 50);
    }
    return conv;
  }

  static std::vector<float> Packed(const Context& ctx, const Convolution& conv,
                                   const std::vector<float>& w) {
    std::vector<float> packed(PackedFiltersSize<float>(ctx, conv) +
                              conv.window.channels);
    PackFilters(ctx, conv, w.data(), packed.data());
    AppendGains(ctx, conv, packed.data());
    return packed;
  }

  // An output's error is relative to the largest that its own window can give.
  void ExpectDefinition(const Convolution& conv, float outlier) {
    ASSERT_TRUE(SuitsWinograd(conv));
    const Window& window = conv.window;
    std::vector<float> x =
        Numbers(window.batch * window.inputs() * window.channels);
    if (!x.empty()) x[Size(0, x.size() - 1)] = outlier;
    const std::vector<float> w = Numbers(conv.filters * conv.depth()),
                             bias = Numbers(conv.filters),
                             residual =
                                 Numbers(conv.positions() * conv.filters);
    const Epilogue<float> epilogue = {.bias = bias.data(),
                                      .residual = residual.data()};
    std::vector<float> wanted(residual.size());
    Convolve<float>({&CpuDevice(), 1}, conv, x.data(), w.data(), nullptr,
                    epilogue, wanted.data());
    const float largest = 4 * std::sqrt(conv.depth());
    for (const Device* device : Devices()) {
      if (!device->is_host()) continue;
      const Context ctx = {device, static_cast<int>(Size(1, 4))};
      std::vector<float> y(wanted.size());
      WinogradConvolve(ctx, conv, x.data(), Packed(ctx, conv, w).data(),
                       epilogue, y.data());
      for (size_t i = 0; i < y.size(); ++i) {
        if (std::isnan(wanted[i]) && std::isnan(y[i])) continue;
        const bool sees_outlier = std::abs(wanted[i]) > 2 * largest;
        ASSERT_NEAR(y[i], wanted[i],
                    2e-5 * (sees_outlier ? 4 * outlier : largest))
            << device->name << ", element " << i;
      }
    }
  }

  std::mt19937 engine_;
};

TEST_F(Winograd, MatchesTheDefinition) {
  for (int i = 0; i < 40; ++i) {
    SCOPED_TRACE(i);
    ExpectDefinition(Draw(i % 2), 1);
  }
}

TEST_F(Winograd, KeepsOutliersInTheirWindows) {
  for (int i = 0; i < 20; ++i) {
    SCOPED_TRACE(i);
    ExpectDefinition(Draw(i % 2), i % 4 < 2 ? 1e9F : NAN);
  }
}

TEST_F(Winograd, GivesItsFiltersBack) {
  for (const Device* device : Devices()) {
    for (int i = 0; i < 8 && device->is_host(); ++i) {
      const Context ctx = {device, 2};
      const Convolution conv = Draw(i % 2);
      const std::vector<float> w = Numbers(conv.filters * conv.depth());
      std::vector<float> restored(w.size());
      UnpackFilters(ctx, conv, Packed(ctx, conv, w).data(), restored.data());
      EXPECT_EQ(restored, w);
    }
  }
}

}  // namespace
}  // namespace doppio::kernels
