// Bytes in vectors: their dot products, and moves between bytes in memory and
// 32-bit lanes. Highway has no such dot products, and its targets do not
// promise the instructions, so they are written in assembly.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_BYTES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_BYTES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_BYTES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_BYTES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"
#include "doppio/operators/kernels/linear_quantization.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

namespace hn = hwy::HWY_NAMESPACE;
using Ints = gemm::Vector<int32_t>;
using Floats = gemm::Vector<float>;
inline constexpr gemm::Tag<int32_t> kInts;
inline constexpr gemm::Tag<float> kFloats;

inline constexpr int kLanes = gemm::kLanes<float>;
inline constexpr int kVectorBytes = 4 * kLanes;
// A panel's columns, and the bytes that hold a 32-bit word of each.
inline constexpr int kPanel = 2 * kLanes, kStepBytes = 2 * kVectorBytes;

inline constexpr bool kIsX86 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;
inline constexpr bool kIsArm = HWY_ARCH_ARM_A64 && kLanes > 1;
// Whether kNative makes a difference below.
inline constexpr bool kMayBeNative = kIsX86 || kIsArm;
inline constexpr bool kHasManyRegisters = HWY_TARGET == HWY_AVX3 || kIsArm;

// Without VNNI, x86 first adds each pair of products in 16 bits, saturating.
template <bool kNative>
inline constexpr bool kAddsPairs = kIsX86 && !kNative;

// Adds to each lane the four products of its bytes. Those of b are signed.
// Those of a are unsigned, but on Arm signed. kNative needs HasByteDot. If
// kAddsPairs, the caller sees to it that no pair overflows.
template <bool kNative>
HWY_INLINE Ints Dot(Ints sums, Ints a, Ints b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (!kNative) {
    // As one statement, or the compiler regroups the sums and spills them.
    decltype(sums.raw) pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums.raw), "=&v"(pairs)
        : "v"(a.raw), "v"(b.raw), "v"(hn::Set(kInts, 0x10001).raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0"
        : "+x"(sums.raw)
        : "x"(a.raw), "x"(b.raw));
  }
  return sums;
#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR
  const int8x16_t p = vreinterpretq_s8_s32(a.raw),
                  q = vreinterpretq_s8_s32(b.raw);
  if constexpr (kNative) {
#if defined(__ARM_FEATURE_DOTPROD)
    sums.raw = vdotq_s32(sums.raw, p, q);
#else
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(p), "w"(q));
#endif
    return sums;
  }
  const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(p), vget_low_s8(q))),
                  high = vpaddlq_s16(vmull_high_s8(p, q));
  return hn::Add(sums, Ints(vpaddq_s32(low, high)));
#else
  int32_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<uint8_t>(a.raw >> shift) *
           static_cast<int8_t>(b.raw >> shift);
  }
  return hn::Add(sums, hn::Set(kInts, sum));
#endif
}

// What DotOfAny takes away from each byte of a.
template <bool kNative>
inline constexpr int kDotOffset = kIsArm || kAddsPairs<kNative> ? 128 : 0;

// Dot, for any unsigned a less kDotOffset, and a b of -127 to 127. Moving a's
// signs to b keeps each pair below 2 * 128 * 127.
template <bool kNative>
HWY_INLINE Ints DotOfAny(Ints sums, Ints a, Ints b) {
  if constexpr (kDotOffset<kNative> != 0)
    a = hn::Xor(a, hn::Set(kInts, static_cast<int32_t>(0x80808080)));
  if constexpr (kAddsPairs<kNative>) {
#if HWY_TARGET == HWY_AVX3
    b.raw = _mm512_mask_sub_epi8(b.raw, _mm512_movepi8_mask(a.raw),
                                 _mm512_setzero_si512(), b.raw);
    a.raw = _mm512_abs_epi8(a.raw);
#elif HWY_TARGET == HWY_AVX2
    b.raw = _mm256_sign_epi8(b.raw, a.raw);
    a.raw = _mm256_abs_epi8(a.raw);
#endif
  }
  return Dot<kNative>(sums, a, b);
}

// If kAddsPairs, Dot in two parts for products so small that many pairs add up
// in 16 bits: AddPairs any number of times, from 0, and then SumPairs.
HWY_INLINE Ints AddPairs(Ints pairs, [[maybe_unused]] Ints a,
                         [[maybe_unused]] Ints b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  decltype(pairs.raw) pair;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
      : "+v"(pairs.raw), "=&v"(pair)
      : "v"(a.raw), "v"(b.raw));
#endif
  return pairs;
}
HWY_INLINE Ints SumPairs(Ints pairs) {
#if HWY_TARGET == HWY_AVX3
  pairs.raw = _mm512_madd_epi16(pairs.raw, _mm512_set1_epi16(1));
#elif HWY_TARGET == HWY_AVX2
  pairs.raw = _mm256_madd_epi16(pairs.raw, _mm256_set1_epi16(1));
#endif
  return pairs;
}

// a b, where both fit 16 bits and a is not negative.
HWY_INLINE Ints MultiplyShorts(Ints a, Ints b) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_madd_epi16(a.raw, b.raw)};
#else
  return a * b;
#endif
}

HWY_INLINE Ints LoadWords(const uint8_t* from) {
  return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(from));
}

// The same four bytes in each lane.
HWY_INLINE Ints BroadcastWord(const void* from) {
  int32_t word;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kInts, word);
}

// Unsigned bytes, one to a lane. Lanes beyond `count` are 0.
HWY_INLINE Ints LoadBytes(const uint8_t* from, int64_t count = kLanes) {
  const hn::Rebind<uint8_t, gemm::Tag<int32_t>> narrow;
  if (count >= kLanes) [[likely]]
    return hn::PromoteTo(kInts, hn::LoadU(narrow, from));
#if HWY_TARGET == HWY_AVX3
  return hn::PromoteTo(kInts,
                       hn::MaskedLoad(hn::FirstN(narrow, count), narrow, from));
#else
  int32_t lanes[kLanes] = {};
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return hn::LoadU(kInts, lanes);
#endif
}

// The lowest byte of each of the first `count` lanes.
HWY_INLINE void StoreBytes(Ints v, uint8_t* to, int64_t count = kLanes) {
#if HWY_TARGET == HWY_AVX3
  const __m128i low = _mm512_maskz_cvtepi32_epi8(0xffff, v.raw);
  if (count >= kLanes) [[likely]]
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), low);
  _mm_mask_storeu_epi8(to, (1 << count) - 1, low);
#else
  const hn::Rebind<uint8_t, gemm::Tag<int32_t>> narrow;
  const auto low =
      hn::TruncateTo(narrow, hn::BitCast(gemm::Tag<uint32_t>(), v));
  if (count >= kLanes) [[likely]]
    return hn::StoreU(low, narrow, to);
  gemm::StorePieces<hn::Rebind<uint8_t, gemm::Tag<int32_t>>>(low, count, to);
#endif
}

// Quantises numbers that count in steps of their scale, after relu if asked.
class Rounder {
 public:
  HWY_INLINE explicit Rounder(const ByteScale& by, bool relu = false)
      : least_(
            hn::Set(kFloats, relu && by.scale > 0 ? 0 : -by.unsigned_zero())),
        most_(hn::Set(kFloats,
                      relu && by.scale < 0 ? 0 : 255 - by.unsigned_zero())),
        zero_(hn::Set(kInts, by.zero)) {}

  // Only the lowest byte of each lane counts. Adding 1.5 * 2^23 rounds, and
  // leaves the integer there. Highway's Max takes its second operand for a NaN.
  HWY_INLINE Ints operator()(Floats steps) const {
    steps = hn::Min(hn::Max(steps, least_), most_);
    return hn::BitCast(kInts, steps + hn::Set(kFloats, 0x1.8p23F)) + zero_;
  }

 private:
  Floats least_, most_;
  Ints zero_;
};

// As many lanes as there are of the `left` elements, which may be negative.
template <class T = float>
HWY_INLINE gemm::FirstLanes<T> LanesFor(int64_t left) {
  return gemm::FirstLanes<T>(std::clamp<int64_t>(left, 0, kLanes));
}

// Asks for memory ahead of its use. It may lie beyond the end of its buffer,
// so its address is no pointer.
HWY_INLINE uintptr_t AddressOf(const void* p) {
  return reinterpret_cast<uintptr_t>(p);
}
HWY_INLINE void PrefetchToL1(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 3);
}
HWY_INLINE void PrefetchToL2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_BYTES_INL_H_
