// The quantised kernels at sizes beyond the operators' examples, and without
// the dot products of a CPU that has them.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/kernels/integer_product.h"
#include "doppio/operators/kernels/linear_quantization.h"
#include "doppio/operators/kernels/quantized.h"

namespace doppio::kernels {
namespace {

using ByteVector = std::vector<uint8_t>;

// Calls test(ctx, native) for each set of kernels that works here.
template <class Test>
void ForEachByteKernel(const Test& test) {
  for (const Device* device : Devices()) {
    for (const bool native : {false, true}) {
      if (native && !HasByteDot(*device)) continue;
      for (const int threads : {1, 4}) {
        SCOPED_TRACE(testing::Message() << device->name << ", native " << native
                                        << ", threads " << threads);
        test(Context{device, threads}, native);
      }
    }
  }
}

// Half of them are the extremes, which make sums in 16 bits saturate.
ByteVector HarshBytes(std::mt19937& random, int64_t count) {
  constexpr uint8_t kExtremes[] = {0, 127, 128, 255};
  ByteVector bytes(count);
  for (uint8_t& b : bytes)
    b = random() % 2 ? kExtremes[random() % 4] : random();
  return bytes;
}

// Small whole numbers and scales of 1 or 2 make every sum exact in float32.
// Each group of x has a 127, so quantising it changes nothing.
void CheckBlockProduct(int64_t m, BlockLayout w, bool has_zeros) {
  SCOPED_TRACE(testing::Message()
               << m << " x " << w.length << " x " << w.rows << ", " << w.bits
               << " bits, blocks of " << w.block << ", zeros " << has_zeros);
  std::mt19937 random(m);
  w.row_bytes = w.BytesFor(w.length) + m % 2;
  const int64_t n = w.rows, k = w.length, zero_bytes = w.BytesFor(w.blocks());
  const ByteVector numbers = HarshBytes(random, n * w.row_bytes),
                   zeros = HarshBytes(random, n * zero_bytes);
  std::vector<float> scales(n * w.blocks()), x(m * k), bias(n), residual(m * n);
  for (float& v : scales) v = 1 + random() % 2;
  for (float& v : bias) v = random() % 100;
  for (float& v : residual) v = random() % 100;
  for (int64_t i = 0; i < m * k; ++i) {
    const int size = i % k % kInputGroup < 2 ? 127 : random() % 20;
    x[i] = random() % 2 ? size : -size;
  }
  std::vector<float> wanted(m * n);
  for (int64_t e = 0; e < m * n; ++e) {
    const int64_t j = e % n;
    wanted[e] = bias[j] + residual[e];
    for (int64_t i = 0; i < k; ++i) {
      const int64_t b = i / w.block;
      const int zero =
          has_zeros ? w.Number(&zeros[j * zero_bytes], b) : 1 << (w.bits - 1);
      wanted[e] += x[e / n * k + i] * scales[j * w.blocks() + b] *
                   (w.Number(&numbers[j * w.row_bytes], i) - zero);
    }
  }
  ForEachByteKernel([&](const Context& ctx, bool native) {
    const auto pack = [&](PackedBlocks::Part part, const void* from,
                          auto zero) {
      std::vector packed(PackedBlocks::Bytes(ctx, w, part) / sizeof(zero),
                         zero);
      PackedBlocks::Pack(ctx, w, part, from, packed.data());
      return packed;
    };
    const ByteVector a = pack(PackedBlocks::kNumbers, numbers.data(),
                              uint8_t{}),
                     c = pack(PackedBlocks::kZeros, zeros.data(), uint8_t{});
    const auto b = pack(PackedBlocks::kScales, scales.data(), 0.0F);
    ByteVector restored(numbers.size());
    PackedBlocks::UnpackNumbers(ctx, w, a.data(), restored.data());
    ASSERT_EQ(restored, numbers);
    for (const bool quantizes : {false, true}) {
      if (!PackedBlocks::Suits(w, quantizes) || (native && !quantizes))
        continue;
      std::vector<float> y(m * n, NAN);
      MultiplyByBlocks(
          ctx, {m, x.data(), y.data(), bias.data(), residual.data(), quantizes},
          {w, a.data(), b.data(), has_zeros ? c.data() : nullptr}, native);
      ASSERT_EQ(y, wanted) << "quantizes " << quantizes;
    }
  });
}

TEST(BlockProductTest, EveryHeightOfTile) {
  for (const int bits : {4, 8}) {
    for (int64_t m = 0; m <= 13; ++m) {
      CheckBlockProduct(m, {33 + m, 61 + m, 0, 32, bits}, false);
      CheckBlockProduct(m, {64, 128, 0, 64, bits}, true);
    }
  }
}

TEST(BlockProductTest, EveryKindOfBlock) {
  for (const int bits : {4, 8}) {
    for (const int64_t block : {8, 16, 96, 128, 1 << 30}) {
      CheckBlockProduct(1, {70, 601, 0, block, bits}, block != 16);
      CheckBlockProduct(7, {1, 3, 0, block, bits}, block == 16);
      CheckBlockProduct(8, {17, 290, 0, block, bits}, true);
    }
  }
}

TEST(BlockProductTest, MorePanelsThanAreReadAtOnce) {
  CheckBlockProduct(1, {1003, 70, 0, 64, 4}, true);
  CheckBlockProduct(2, {801, 40, 0, 32, 8}, false);
}

TEST(BlockProductTest, MoreRowsThanAreQuantisedAtOnce) {
  CheckBlockProduct(411, {35, 70, 0, 32, 4}, true);
  CheckBlockProduct(103, {130, 64, 0, 32, 8}, false);
}

// Images of one line if `taps` is 1, and else square, with padding.
Window WindowOf(int64_t batch, int64_t channels, int64_t side, int64_t taps,
                int64_t stride = 1) {
  const WindowAxis axis = {side,    (side - 1) / stride + 1, taps, stride, 1,
                           taps / 2};
  return {
      batch, channels, {WindowAxis(), taps > 1 ? axis : WindowAxis(), axis}};
}

// The most that a weight differs from 0: 128, or less so that only some pairs,
// or none, would overflow 16 bits.
void CheckIntegerProduct(const Window& window, int64_t n, int64_t groups,
                         int most_weight) {
  ByteFilters f = FiltersFor(window, n, groups);
  const int64_t rows = window.batch * window.outputs(),
                depth = f.channels * f.taps;
  SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << n
                                  << ", weights to " << most_weight);
  std::mt19937 random(rows + n);
  const bool signed_x = random() % 2;
  f.is_signed = most_weight < 128 || random() % 2;
  f.filters_last = f.taps == 1 && groups == 1 && random() % 2;
  const ByteVector x =
      HarshBytes(random, window.batch * window.inputs() * window.channels);
  ByteVector w = HarshBytes(random, n * depth), zeros = HarshBytes(random, n);
  if (most_weight < 128) {
    for (uint8_t& b : w) b = random() % (2 * most_weight + 1) - most_weight;
    std::fill_n(zeros.begin(), n - 1, 0);
  }
  const uint8_t x_zero = random();
  const auto value = [](uint8_t bits, bool is_signed) -> int {
    return is_signed ? static_cast<int8_t>(bits) : bits;
  };
  const auto& [unused, height, width] = window.axes;
  std::vector<int32_t> wanted(rows * n);
  for (int64_t e = 0; e < rows * n; ++e) {
    const int64_t j = e % n, o = e / n, image = o / window.outputs();
    for (int64_t tap = 0; tap < f.taps; ++tap) {
      const int64_t down = height.Source(o / width.out % height.out,
                                         tap / width.kernel),
                    across = width.Source(o % width.out, tap % width.kernel);
      if (std::min(down, across) < 0 || down >= height.in || across >= width.in)
        continue;
      const int64_t first =
          ((image * height.in + down) * width.in + across) * window.channels +
          j / (n / groups) * f.channels;
      for (int64_t c = 0; c < f.channels; ++c) {
        const uint8_t weight =
            w[f.filters_last ? c * n + j : j * depth + c * f.taps + tap];
        wanted[e] +=
            (value(x[first + c], signed_x) - value(x_zero, signed_x)) *
            (value(weight, f.is_signed) - value(zeros[j], f.is_signed));
      }
    }
  }
  ForEachByteKernel([&](const Context& ctx, bool native) {
    f.native = native;
    ByteVector packed(PackedFilterBytes(ctx, f)), restored(w.size());
    PackByteFilters(ctx, f, w.data(), packed.data());
    UnpackByteFilters(ctx, f, packed.data(), restored.data());
    ASSERT_EQ(restored, w);
    std::vector<int32_t> y(rows * n, 77);
    MultiplyBytes(ctx, window, f,
                  {.x = x.data(),
                   .x_scale = {1, x_zero, signed_x},
                   .packed = packed.data(),
                   .w_zero = {zeros.data()},
                   .y = y.data()});
    ASSERT_EQ(y, wanted);
  });
}

TEST(IntegerProductTest, NoPairSaturatesInAnyHeightOfTile) {
  for (const int most_weight : {64, 70, 128}) {
    for (int64_t m = 0; m <= 17; ++m)
      CheckIntegerProduct(WindowOf(m, 50 + m, 1, 1), 25 + 3 * m, 1,
                          most_weight);
  }
}

TEST(IntegerProductTest, ImagesThatAreCopiedInParts) {
  for (const int most_weight : {70, 128}) {
    CheckIntegerProduct(WindowOf(2, 3, 71, 7, 2), 5, 1, most_weight);
    CheckIntegerProduct(WindowOf(3, 8, 1001, 1), 33, 1, most_weight);
    CheckIntegerProduct(WindowOf(1, 37, 35, 3), 37, 37, most_weight);
    CheckIntegerProduct(WindowOf(2, 10, 9, 3, 2), 70, 2, most_weight);
  }
}

TEST(IntegerProductTest, SumsOfNothing) {
  CheckIntegerProduct(WindowOf(3, 0, 1, 1), 5, 1, 128);
  CheckIntegerProduct(WindowOf(1, 0, 4, 3), 40, 1, 128);
}

// Long enough for threads, and with every length of a last vector.
TEST(LinearQuantizationTest, BytesSurviveFloatsAndSums) {
  std::mt19937 random;
  for (int64_t count = 60000; count <= 60016; ++count) {
    const ByteScale by = {0.3F, static_cast<uint8_t>(random()), count % 2 == 0};
    ByteVector q = HarshBytes(random, count);
    q.front() = by.flip();
    q.back() = by.flip() ^ 255;
    for (const Device* device : Devices()) {
      const Context ctx{device, 3};
      std::vector<float> x(count);
      DequantizeBytes(
          ctx, {1, 1, count, q.data(), by.is_signed, &by.scale, &by.zero},
          x.data());
      ASSERT_EQ(x.back(), (255 - by.unsigned_zero()) * by.scale);
      ByteVector y(count);
      QuantizeBytes(ctx, count, x.data(), by, y.data());
      ASSERT_EQ(y, q) << device->name;
      const ByteScale found = ScaleForRange(ctx, count, x.data());
      ASSERT_FLOAT_EQ(found.scale, by.scale);
      ASSERT_EQ(found.zero, by.unsigned_zero());
      const ByteScale twice = {2 * by.scale, by.zero, by.is_signed};
      std::ranges::fill(y, 0);
      AddBytes(ctx,
               {count, q.data(), q.data(), y.data(), by, by, twice, false});
      ASSERT_EQ(y, q) << device->name;
    }
  }
}

}  // namespace
}  // namespace doppio::kernels
