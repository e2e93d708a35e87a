// The quantised kernels at sizes beyond the operators' examples, and without
// the dot products of a CPU that has them.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "doppio/operators/kernels/byte_panels.h"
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

TEST(BlockProductTest, MoreRowsThanAreQuantisedAtOnce) {
  CheckBlockProduct(411, {35, 70, 0, 32, 4}, true);
  CheckBlockProduct(103, {130, 64, 0, 32, 8}, false);
}

}  // namespace
}  // namespace doppio::kernels
