// Memory, masks, integers and the functions of Formula, in C. They give what
// the runtime does for NaN and for overflow.

#include "doppio/workspace/compile/routines.h"

namespace doppio::codegen {

std::span<const RoutineText> BasicRoutines() {
  using enum RoutineText::Family;
  // clang-format off
  static constexpr RoutineText kRoutines[] = {
{"load", kFloat, "INLINE $T load_$N(const $E* p) { return *p; }"},
{"load", kVector, R"c(
INLINE $T load_$N(const $E* p) {
  $T a;
  __builtin_memcpy(&a, p, sizeof a);
  return a;
})c"},
{"held", kFloat, "INLINE $T held_$N($T a) { return a; }"},
{"held", kVector, R"c(
/* GCC would load a constant again for each product that it is in. */
INLINE $T held_$N($T a) {
#if defined(__AVX__) && !defined(__clang__)
  __asm__("" : "+v"(a));
#endif
  return a;
})c"},
{"store", kFloat, "INLINE void store_$N($E* p, $T a) { *p = a; }"},
{"store", kVector, "INLINE void store_$N($E* p, $T a) { __builtin_memcpy(p, &a, sizeof a); }"},
{"gather", kFloat, "INLINE $T gather_$N(const $S* p, int stride) { return (void)stride, ($E)*p; }"},
{"gather", kVector, R"c(
INLINE $T gather_$N(const $S* p, int stride) {
  $T a = {0};
  UNROLL for (int l = 0; l < LANES_$N; ++l) a[l] = ($E)p[l * stride];
  return a;
})c"},
{"widen", kFloat, "INLINE $T widen_$N(const $S* p) { return *p; }"},
{"widen", kVector, R"c(
INLINE $T widen_$N(const $S* p) {
  $S narrow __attribute__((vector_size(LANES_$N * sizeof($S))));
  $M a = {0};
  __builtin_memcpy(&narrow, p, sizeof narrow);
  UNROLL for (int l = 0; l < LANES_$N; ++l) a[l] = narrow[l];
  return __builtin_convertvector(a, $T);
})c"},
{"scatter", kFloat, "INLINE void scatter_$N($E* p, int stride, $T a) { (void)stride, *p = a; }"},
{"scatter", kVector, R"c(
INLINE void scatter_$N($E* p, int stride, $T a) {
  UNROLL for (int l = 0; l < LANES_$N; ++l) p[l * stride] = a[l];
})c"},
{"splat", kFloat, "INLINE $T splat_$N($E a) { return a; }"},
{"splat", kVector, R"c(
INLINE $T splat_$N($E a) {
  const $T zeros = {0};
  return a - zeros;
})c"},
{"select", kFloat, "INLINE $T select_$N($M mask, $T a, $T b) { return mask ? a : b; }"},
{"select", kVector, R"c(
INLINE $T select_$N($M mask, $T a, $T b) {
  return ($T)((mask & ($M)a) | (~mask & ($M)b));
})c"},
{"fold", kFloat, "INLINE $T fold_$N($T a) { return a; }"},
{"fold", kVector, R"c(
INLINE $E fold_$N($T a) {
  $H halves[2];
  __builtin_memcpy(halves, &a, sizeof a);
  return @<fold:$X(sizeof a == sizeof halves ? @<$X(halves[0], halves[1]) : halves[0]);
})c"},

// Plain C takes every step, and so keeps only their number.
{"nonzeros", kFloat, "INLINE uint64_t nonzeros_$N(const $E* p, int count) { return (void)p, (uint64_t)count; }"},
{"take", kFloat, "INLINE bool take_$N(uint64_t* left, int* i) { return (*i = (int)--*left) >= 0; }"},
{"nonzeros", kFloat32Vector, R"c(
/* A bit for each of at most 64 elements. */
INLINE uint64_t nonzeros_$N(const $E* p, int count) {
  uint64_t bits = 0;
  int i = 0;
#if defined(__SSE2__)
  UNROLL for (; i <= count - LANES_$N; i += LANES_$N) {
    const $T a = @load(p + i);
#if DOPPIO_VECTOR_BYTES == 64
    const uint64_t some = __builtin_ia32_cmpps512_mask(a, @splat(0), /* != */ 4, 0xffff, 4);
#elif DOPPIO_VECTOR_BYTES == 32
    const uint64_t some = (uint64_t)__builtin_ia32_movmskps256(($T)(a != 0));
#else
    const uint64_t some = (uint64_t)__builtin_ia32_movmskps(($T)(a != 0));
#endif
    bits |= some << i;
  }
#endif
  for (; i < count; ++i) bits |= (uint64_t)(p[i] != 0) << i;
  return bits;
})c"},
{"take", kFloat32Vector, R"c(
INLINE bool take_$N(uint64_t* bits, int* lowest) {
  if (*bits == 0) return false;
  *lowest = __builtin_ctzll(*bits);
  *bits &= *bits - 1;
  return true;
})c"},

{"add", kAnyFloat, "INLINE $T add_$N($T a, $T b) { return a + b; }"},
{"mul", kAnyFloat, "INLINE $T mul_$N($T a, $T b) { return a * b; }"},
{"min", kAnyFloat, "INLINE $T min_$N($T a, $T b) { return @select((b < a) | (b != b), b, a); }"},
{"max", kAnyFloat, "INLINE $T max_$N($T a, $T b) { return @select((a < b) | (b != b), b, a); }"},
// These keep a NaN. GCC does not find the one instruction by itself.
{"raised", kFloat, "INLINE $T raised_$N($T a, $E least) { return a < least ? least : a; }"},
{"raised", kVector, R"c(
INLINE $T raised_$N($T a, $E least) {
#if defined(__AVX__) && !defined(__clang__)
  __asm__("vmax$P %0, %1, %0" : "+v"(a) : "v"(@splat(least)));
  return a;
#else
  return @select(a < least, @splat(least), a);
#endif
})c"},
{"lowered", kFloat, "INLINE $T lowered_$N($T a, $E most) { return a > most ? most : a; }"},
{"lowered", kVector, R"c(
INLINE $T lowered_$N($T a, $E most) {
#if defined(__AVX__) && !defined(__clang__)
  __asm__("vmin$P %0, %1, %0" : "+v"(a) : "v"(@splat(most)));
  return a;
#else
  return @select(a > most, @splat(most), a);
#endif
})c"},
{"relu", kAnyFloat, "INLINE $T relu_$N($T a) { return @raised(a, 0); }"},
{"sign", kAnyFloat, R"c(
INLINE $T sign_$N($T a) {
  return @select(a > 0, @splat(1), @select(a < 0, @splat(-1), a));
})c"},
{"flush", kAnyFloat, "INLINE $T flush_$N($T a) { return @select(@abs(a) < $L_MIN, @splat(0), a); }"},
{"abs", kFloat, "INLINE $T abs_$N($T a) { return fabs$F(a); }"},
{"abs", kVector, "INLINE $T abs_$N($T a) { return ($T)(($U)a << 1 >> 1); }"},
{"round", kFloat, "INLINE $T round_$N($T a) { return rint$F(a); }"},
{"sigmoid", kFloat, "INLINE $T sigmoid_$N($T a) { return 1 / (1 + exp$F(-a)); }"},
{"sqrt", kVector, R"c(
INLINE $T sqrt_$N($T a) {
  if (sizeof a >= 16) {
#if defined(__AVX__)
    __asm__("vsqrt$P %0, %0" : "+v"(a));
    return a;
#elif defined(__SSE2__)
    __asm__("sqrt$P %0, %0" : "+x"(a));
    return a;
#endif
  }
  for (int l = 0; l < LANES_$N; ++l) a[l] = @@sqrt(a[l]);
  return a;
})c"},

// The coefficients are minimax fits. A recurrent net waits for each result, so
// the sums are grouped to be short.
{"power_of_two", kFloat, "INLINE $T power_of_two_$N($T a, $T* n) { return *n = rint$F(a), exp2$F(*n); }"},
{"power_of_two", kFloat32Vector, R"c(
/* Returns 2^n for the whole n that is nearest to a, which is in [-126, 128]. */
INLINE $T power_of_two_$N($T a, $T* n) {
  /* The sum rounds, and ends in the exponent of the power. */
  const $U bits = ($U)(a + 12583039.0f);
  *n = __builtin_convertvector(($M)(bits - 0x4b40007fu), $T);
  return ($T)(bits << 23);
})c"},
{"exp", kFloat32Vector, R"c(
/* A result that would be subnormal is 0, since those are slow. */
INLINE $T exp_$N($T a) {
  $T n;
  const $T power = @power_of_two(a * 1.442695f, &n);
  const $T r = a - n * 0.693359375f + n * 2.1219444e-4f, r2 = r * r;
  const $T high = 0.0416672f + r * 0.008366538f + r2 * 0.0013882518f;
  const $T y = 1 + (r + r2 * (0.49999997f + r * 0.16666543f + r2 * high));
  /* 2^128 alone would overflow. */
  const $T large = @select(a > 89, @splat(INFINITY), y * 1.7014118e38f * 2);
  return @select(a < -87.33f, @splat(0), @select((n > 127) | (a > 89), large, y * power));
})c"},
{"sigmoid", kFloat32Vector, R"c(
INLINE $T sigmoid_$N($T a) {
  $T n;
  /* At the lower end the power is infinite. */
  const $T b = @raised(@lowered(a, 40), -88.6f) * -1.442695f;
  const $T power = @power_of_two(b, &n), r = b - n, r2 = r * r;
  const $T high = 0.24022351f + r * 0.055505004f + r2 * (0.009666265f + r * 0.0013333539f);
  return 1 / (1 + power * (1 + r * 0.6931471f + r2 * high));
})c"},
{"tanh", kFloat32Vector, R"c(
/* A ratio of polynomials, which passes 1 where the result rounds to that. */
INLINE $T tanh_$N($T a) {
  const $T s = @lowered(a * a, 81), s2 = s * s;
  const $T p = a + a * s * (0.1338398f + s * 0.0034989964f + s2 * (2.0661268e-5f + s * 1.341983e-8f));
  const $T q = 1 + s * 0.467173f + s2 * (0.025890207f + s * 3.291039e-4f + s2 * 7.804732e-7f);
  return @raised(@lowered(p / q, 1), -1);
})c"},
{"erf", kFloat32Vector, R"c(
INLINE $T erf_$N($T a) {
  const $T x = @raised(@lowered(a, 4), -4), s = x * x;
  const $T high = -6.197848e-4f + s * (8.7637374e-5f + s * (-5.668483e-6f + s * 1.4185262e-7f));
  return @tanh(x * (1.1283792f + s * (0.102769054f + s * (-1.9183062e-4f + s * high))));
})c"},

{"add", kInteger, "INLINE $T add_$N($T a, $T b) { return ($T)(($U)a + ($U)b); }"},
{"sub", kInteger, "INLINE $T sub_$N($T a, $T b) { return ($T)(($U)a - ($U)b); }"},
{"mul", kInteger, "INLINE $T mul_$N($T a, $T b) { return ($T)(($U)a * ($U)b); }"},
{"neg", kInteger, "INLINE $T neg_$N($T a) { return ($T)(0 - ($U)a); }"},
{"equal", kInteger, "INLINE bool equal_$N($T a, $T b) { return a == b; }"},
{"unequal", kInteger, "INLINE bool unequal_$N($T a, $T b) { return a != b; }"},
{"less", kInteger, "INLINE bool less_$N($T a, $T b) { return a < b; }"},
{"at_most", kInteger, "INLINE bool at_most_$N($T a, $T b) { return a <= b; }"},
{"div", kInteger, R"c(
/* The least number over -1 would trap. */
INLINE $T div_$N($T a, $T b) { return @less(b, 0) && b == ($T)-1 ? @neg(a) : ($T)(a / b); })c"},
{"fmod", kInteger, "INLINE $T fmod_$N($T a, $T b) { return @sub(a, @mul(@div(a, b), b)); }"},
{"pow", kInteger, R"c(
/* A negative exponent divides, towards zero. */
INLINE $T pow_$N($T a, $T b) {
  $T power = 1;
  if (@less(b, 0) && a != 1 && a != ($T)-1) return 0;
  for (; b != 0; b /= 2, a = @mul(a, a)) {
    if (b % 2 != 0) power = @mul(power, a);
  }
  return power;
})c"},
{"abs", kInteger, "INLINE $T abs_$N($T a) { return a > 0 ? a : @neg(a); }"},
{"sign", kInteger, "INLINE $T sign_$N($T a) { return ($T)((a > 0) - @less(a, 0)); }"},
{"min", kInteger, "INLINE $T min_$N($T a, $T b) { return a < b ? a : b; }"},
{"max", kInteger, "INLINE $T max_$N($T a, $T b) { return a < b ? b : a; }"},
{"relu", kInteger, "INLINE $T relu_$N($T a) { return @max(a, 0); }"},
{"bitand", kInteger, "INLINE $T bitand_$N($T a, $T b) { return a & b; }"},
{"bitor", kInteger, "INLINE $T bitor_$N($T a, $T b) { return a | b; }"},
{"bitxor", kInteger, "INLINE $T bitxor_$N($T a, $T b) { return a ^ b; }"},
{"bitnot", kInteger, "INLINE $T bitnot_$N($T a) { return ($T)~a; }"},
{"shl", kInteger, "INLINE $T shl_$N($T a, $T b) { return ($U)b < 8 * sizeof a ? ($T)(($U)a << b) : 0; }"},
{"shr", kInteger, "INLINE $T shr_$N($T a, $T b) { return ($T)(($U)b < 8 * sizeof a ? a >> b : -@less(a, 0)); }"},
{"saturate", kInteger, R"c(
INLINE $T saturate_$N($S a) {
  const $T most = $L_MAX, least = ($T)~most;
  return a != a ? 0 : a <= ($S)least ? least : a >= ($S)most ? most : ($T)a;
})c"},

{"outranks", kFloat, "INLINE bool outranks_$N($T a, $T b) { return !(a <= b) && b == b; }"},
{"outranks", kInteger, "INLINE bool outranks_$N($T a, $T b) { return a > b; }"},
{"top_k", kFloat | kInteger, R"c(
/* Inserts each place among those of the k largest so far. */
ROUTINE void top_k_$N(int n, int k, int stride, const $T* x, int32_t* places) {
  for (int i = 0; i < n; ++i) {
    int j = i < k ? i : k;
    for (; j > 0 && @outranks(x[i * stride], x[places[(j - 1) * stride] * stride]); --j) {
      if (j < k) places[j * stride] = places[(j - 1) * stride];
    }
    if (j < k) places[j * stride] = i;
  }
})c"},

// As core/random.h draws them.
{"random_bits", kInteger, R"c(
/* SplitMix64 */
INLINE uint64_t random_bits_$N(uint64_t key, uint64_t count) {
  uint64_t z = key + count * 0x9e3779b97f4a7c15u;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
  z = (z ^ z >> 27) * 0x94d049bb133111ebu;
  return z ^ z >> 31;
})c"},
{"draw_mask", kInteger, R"c(
/* The numbers depend on the seed, the count of runs and the operator. */
ROUTINE void draw_mask_$N(const int64_t* random_state, uint64_t stream, double ratio,
                          int count, bool* kept) {
  const uint64_t least = (uint64_t)ceil(ratio * 9007199254740992.0);
  uint64_t key = (uint64_t)random_state[0];
  key = @random_bits(~@random_bits(key, (uint64_t)random_state[1] + 1), 0);
  key = @random_bits(~@random_bits(key, stream + 1), 0);
  for (int i = 0; i < count; ++i) kept[i] = @random_bits(key, (uint64_t)i + 1) >> 11 >= least;
})c"},
  };
  // clang-format on
  return kRoutines;
}

}  // namespace doppio::codegen
