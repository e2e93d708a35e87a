#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "doppio/core/tensor.h"

namespace doppio {
namespace {

using testing::ElementsAre;

template <class Half>
Half FromBits(int bits) {
  Half x;
  x.bits = static_cast<uint16_t>(bits);
  return x;
}

template <class To, class From>
To Converted(From x) {
  return *Tensor::Scalar(x).Cast(kDTypeOf<To>).template data<To>();
}

// By the definition of a format with so many bits of fraction.
double ValueOf(int bits, int fraction_bits) {
  const int exponent = bits >> fraction_bits,
            bias = (1 << (14 - fraction_bits)) - 1;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  return std::ldexp(exponent == 0 ? fraction : fraction + (1 << fraction_bits),
                    std::max(exponent, 1) - bias - fraction_bits);
}

// For every finite number: itself, the tie with the next, and the doubles
// beside that, which a detour through float32 would take for the tie.
template <class Half>
void ExpectTrueRounding(int fraction_bits) {
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  std::vector<double> given;
  std::vector<int> wanted;
  for (int bits = 0; bits < infinity; ++bits) {
    const double value = ValueOf(bits, fraction_bits),
                 tie = (value + ValueOf(bits + 1, fraction_bits)) / 2;
    ASSERT_EQ(static_cast<float>(FromBits<Half>(bits)), value);
    given.insert(given.end(), {value, -value, tie, std::nextafter(tie, 0),
                               std::nextafter(tie, INFINITY)});
    wanted.insert(wanted.end(),
                  {bits, bits | 0x8000, bits + bits % 2, bits, bits + 1});
  }
  const Tensor rounded =
      Tensor::Of({std::ssize(given)}, given).Cast(kDTypeOf<Half>);
  for (size_t i = 0; i < given.size(); ++i)
    ASSERT_EQ(rounded.data<Half>()[i].bits, wanted[i]) << given[i];
  EXPECT_EQ(Converted<Half>(1e300).bits, infinity);
  EXPECT_EQ(Converted<float>(FromBits<Half>(infinity | 0x8000)), -INFINITY);
  EXPECT_TRUE(std::isnan(Converted<float>(FromBits<Half>(infinity + 1))));
  EXPECT_TRUE(std::isnan(
      Converted<float>(Converted<Half>(std::bit_cast<float>(0x7f800001)))));
}

TEST(CastElements, RoundsFloat16Truly) { ExpectTrueRounding<Float16>(10); }
TEST(CastElements, RoundsBFloat16Truly) { ExpectTrueRounding<BFloat16>(7); }

TEST(CastElements, RoundsALongIntegerOnce) {
  const uint64_t tie = (uint64_t{1} << 63) + (uint64_t{1} << 55);
  EXPECT_EQ(Converted<double>(Converted<BFloat16>(tie)), 0x1p63);
  EXPECT_EQ(Converted<double>(Converted<BFloat16>(tie + 1)), 0x1.02p63);
}

TEST(CastElements, IntegersWrapAroundAndFloatsSaturate) {
  EXPECT_EQ(Converted<int8_t>(200), -56);
  EXPECT_EQ(Converted<uint16_t>(int8_t{-1}), 65535);
  EXPECT_EQ(Converted<uint64_t>(int16_t{-1}), UINT64_MAX);
  EXPECT_EQ(Converted<int64_t>(UINT32_MAX), 4294967295);
  EXPECT_EQ(Converted<double>(UINT64_MAX), 0x1p64);
  EXPECT_THAT(Tensor::Of<float>({4}, {-300, -1.9, NAN, 300})
                  .Cast(DType::kInt8)
                  .ToVector<int8_t>(),
              ElementsAre(-128, -1, 0, 127));
  EXPECT_EQ(Converted<uint32_t>(Float16(-2.0F)), 0);
  EXPECT_TRUE(Converted<bool>(Float16(0.25F)));
  EXPECT_TRUE(Converted<bool>(uint64_t{1} << 40));
}

TEST(CastElements, SmallNumbersSurviveEveryPairOfTypes) {
  Tensor numbers(DType::kInt32, {1000});
  for (int i = 0; i < 1000; ++i) numbers.data<int32_t>()[i] = i % 101;
  for (int from = 0; from < kNumDTypes; ++from) {
    for (int to = 0; to < kNumDTypes; ++to) {
      const auto first = static_cast<DType>(from),
                 second = static_cast<DType>(to);
      if (first == DType::kBool || second == DType::kBool) continue;
      EXPECT_TRUE(numbers.Cast(first).Cast(second).Cast(DType::kInt32) ==
                  numbers)
          << Name(first) << " to " << Name(second);
    }
  }
}

}  // namespace
}  // namespace doppio
