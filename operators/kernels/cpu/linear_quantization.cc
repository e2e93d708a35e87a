#include "doppio/operators/kernels/linear_quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/linear_quantization.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/bytes-inl.h"
#include "doppio/operators/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

// Calls step(i, lanes) for each vector, of which only the last may be short.
template <class Step>
HWY_INLINE void ForEachVector(int64_t begin, int64_t end, const Step& step) {
  for (; begin + kLanes <= end; begin += kLanes) step(begin, kLanes);
  if (begin < end) step(begin, end - begin);
}

HWY_INLINE Floats LoadFloats(const float* from, int64_t count) {
  return count == kLanes ? hn::LoadU(kFloats, from)
                         : LanesFor(count).Load(from);
}

HWY_INLINE void StoreFloats(Floats v, float* to, int64_t count) {
  if (count == kLanes) return hn::StoreU(v, kFloats, to);
  LanesFor(count).Store(v, to);
}

// What the bytes stand for, given the unsigned forms of their zero points.
HWY_INLINE Floats RealsOf(Ints q, int flip, Ints zeros, Floats scales) {
  return hn::ConvertTo(kFloats, (q ^ hn::Set(kInts, flip)) - zeros) * scales;
}

HWY_INLINE Floats RealsOf(Ints q, const ByteScale& by) {
  return RealsOf(q, by.flip(), hn::Set(kInts, by.unsigned_zero()),
                 hn::Set(kFloats, by.scale));
}

void QuantizeRange(const float* x, ByteScale by, int64_t begin, int64_t end,
                   uint8_t* y) {
  const Rounder rounder(by);
  ForEachVector(begin, end, [&](int64_t i, int64_t count) HWY_ATTR {
    StoreBytes(rounder(LoadFloats(x + i, count) / hn::Set(kFloats, by.scale)),
               y + i, count);
  });
}

// Of the bits of floats, the largest as int32 is the most positive, and the
// largest as uint32 the most negative. Either is a NaN if there is one.
void FindExtremes(const float* x, int64_t begin, int64_t end, uint32_t* bits) {
  const gemm::Tag<uint32_t> words;
  Ints most = hn::Zero(kInts);
  auto least = hn::Set(words, 1U << 31);
  ForEachVector(begin, end, [&](int64_t i, int64_t count) HWY_ATTR {
    const Floats v = LoadFloats(x + i, count);
    most = hn::Max(most, hn::BitCast(kInts, v));
    least = hn::Max(least, hn::BitCast(words, v));
  });
  bits[0] = hn::GetLane(hn::MaxOfLanes(words, least));
  bits[1] = hn::GetLane(hn::MaxOfLanes(kInts, most));
}

void DequantizeRange(ChannelBytes x, int64_t begin, int64_t end, float* y) {
  const int flip = x.is_signed ? 128 : 0;
  const int64_t length = x.inner > 1 ? x.inner : x.channels;
  for (int64_t row = begin / length; row * length < end; ++row) {
    const int64_t start = row * length, first = std::max(begin, start),
                  last = std::min(end, start + length);
    if (x.inner > 1) {
      const int64_t c = row % x.channels;
      const ByteScale by = {x.scales[c], x.zeros ? x.zeros[c] : uint8_t{0},
                            x.is_signed};
      ForEachVector(first, last, [&](int64_t i, int64_t count) HWY_ATTR {
        StoreFloats(RealsOf(LoadBytes(x.data + i, count), by), y + i, count);
      });
      continue;
    }
    ForEachVector(first, last, [&](int64_t i, int64_t count) HWY_ATTR {
      const Ints zeros =
          x.zeros ? LoadBytes(x.zeros + (i - start), count) : hn::Zero(kInts);
      StoreFloats(RealsOf(LoadBytes(x.data + i, count), flip,
                          zeros ^ hn::Set(kInts, flip),
                          LoadFloats(x.scales + (i - start), count)),
                  y + i, count);
    });
  }
}

void AddRange(ByteSum s, int64_t begin, int64_t end) {
  const Rounder rounder(s.y_scale);
  ForEachVector(begin, end, [&](int64_t i, int64_t count) HWY_ATTR {
    Floats sum = RealsOf(LoadBytes(s.a + i, count), s.a_scale) +
                 RealsOf(LoadBytes(s.b + i, count), s.b_scale);
    if (s.relu) sum = vmath::Relu(kFloats, sum);
    StoreBytes(rounder(sum / hn::Set(kFloats, s.y_scale.scale)), s.y + i,
               count);
  });
}

// Goes on from channel c while whole vectors are left.
template <class D>
HWY_INLINE void PoolChannels(D d, std::span<const Stretches::Tap> taps,
                             uint8_t flip, int64_t& c, int64_t channels,
                             const uint8_t* x, uint8_t* y) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (const auto flips = hn::Set(d, flip); c + lanes <= channels; c += lanes) {
    auto most = hn::Zero(d);
    for (const Stretches::Tap& tap : taps)
      most = hn::Max(most, hn::LoadU(d, x + tap.offset + c) ^ flips);
    hn::StoreU(most ^ flips, d, y + c);
  }
}

// With the bits of `flip` flipped, a larger uint8 stands for more.
void PoolLines(const Window& window, uint8_t flip, int64_t begin, int64_t end,
               const uint8_t* x, uint8_t* y) {
  const int64_t channels = window.channels, stride = window.axes[2].stride;
  for (Stretches s(window, begin, end); s.Next();) {
    for (int64_t i = 0; i < s.count; ++i) {
      const uint8_t* const from = x + (s.input + i * stride) * channels;
      uint8_t* const to = y + (s.output + i) * channels;
      int64_t c = 0;
      PoolChannels(gemm::Tag<uint8_t>(), s.taps, flip, c, channels, from, to);
      PoolChannels(hn::CappedTag<uint8_t, 8>(), s.taps, flip, c, channels, from,
                   to);
      PoolChannels(hn::CappedTag<uint8_t, 1>(), s.taps, flip, c, channels, from,
                   to);
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

void QuantizeBytes(const Context& ctx, int64_t count, const float* x,
                   const ByteScale& by, uint8_t* y) {
  ParallelFor(ctx, count, 0.3, [&](int64_t begin, int64_t end) {
    DOPPIO_DISPATCH(ctx, bytes::QuantizeRange)(x, by, begin, end, y);
  });
}

ByteScale ScaleForRange(const Context& ctx, int64_t count, const float* x) {
  const Scratch<uint32_t> bits(2 * ctx.threads);
  std::fill_n(bits.data(), 2 * ctx.threads, 0);
  // The shares are those of the next pass, so that each finds its own cached.
  ParallelTeam(ctx, 0.3 * count, [&](const Team& team) {
    DOPPIO_DISPATCH(ctx, bytes::FindExtremes)
    (x, team.Begin(count), team.End(count), &bits[2 * team.thread]);
  });
  for (int i = 2; i < 2 * ctx.threads; ++i)
    bits[i % 2] = std::max(bits[i % 2], bits[i]);
  const auto least = std::bit_cast<float>(bits[0]);
  const float span = std::bit_cast<float>(bits[1]) - least;
  const float scale = span == 0 ? 1 : span / 255, steps = -least / scale;
  return {scale, static_cast<uint8_t>(
                     steps > 0 ? std::nearbyint(std::min(steps, 255.0F)) : 0)};
}

void DequantizeBytes(const Context& ctx, const ChannelBytes& x, float* y) {
  ParallelFor(ctx, x.outer * x.channels * x.inner, 0.15,
              [&](int64_t begin, int64_t end) {
                DOPPIO_DISPATCH(ctx, bytes::DequantizeRange)(x, begin, end, y);
              });
}

void AddBytes(const Context& ctx, const ByteSum& sum) {
  ParallelFor(ctx, sum.count, 0.3, [&](int64_t begin, int64_t end) {
    DOPPIO_DISPATCH(ctx, bytes::AddRange)(sum, begin, end);
  });
}

void MaxPoolBytes(const Context& ctx, const Window& window, const ByteScale& by,
                  const uint8_t* x, uint8_t* y) {
  const auto flip = static_cast<uint8_t>(by.flip() ^ (by.scale < 0 ? 255 : 0));
  const double each = (1 + 0.02 * window.channels) * window.taps();
  ParallelFor(ctx, window.batch * window.lines(), each * window.axes[2].out,
              [&](int64_t begin, int64_t end) {
                DOPPIO_DISPATCH(ctx, bytes::PoolLines)
                (window, flip, begin, end, x, y);
              });
}

}  // namespace doppio::kernels
#endif
