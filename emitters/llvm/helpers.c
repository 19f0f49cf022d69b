/* The routines that LLVM calls where a 32-bit core has no instruction: division, 64-bit arithmetic
 * and floating point. This is built for the smallest Arm core and for RV32IMC, and an image keeps
 * only what its kernels call. Floats come and go as their bits, and round to nearest even. */
#include <stdbool.h>
#include <stdint.h>

typedef uint32_t u32;
typedef uint64_t u64;
typedef u64 u64_pair __attribute__((vector_size(16))); /* returned in four registers */

/* Integers. The first four must not use the 64-bit operation that they provide. */

static u32 low(u64 x) { return (u32)x; }
static u32 high(u64 x) { return (u32)(x >> 32); }
static u64 join(u32 top, u32 bottom) { return (u64)top << 32 | bottom; }

u64 __aeabi_llsl(u64 x, int count) {
  if (count >= 32) return join(low(x) << (count - 32), 0);
  return join(high(x) << count | low(x) >> 1 >> (31 - count), low(x) << count);
}

u64 __aeabi_llsr(u64 x, int count) {
  if (count >= 32) return high(x) >> (count - 32);
  return join(high(x) >> count, low(x) >> count | high(x) << 1 << (31 - count));
}

u64 __aeabi_lasr(int64_t x, int count) {
  const u64 sign = (u64)(x >> 63);
  return __aeabi_llsr((u64)x ^ sign, count) ^ sign;
}

u64 __aeabi_lmul(u64 a, u64 b) {
  const u32 a0 = low(a) & 0xffff, a1 = low(a) >> 16, b0 = low(b) & 0xffff, b1 = low(b) >> 16;
  const u64 middle = (u64)(a0 * b1) + (u64)(a1 * b0);
  return join((a1 * b1) + (low(a) * high(b)) + (high(a) * low(b)), a0 * b0) + (middle << 16);
}

/* Gives the quotient and the remainder, in a trip for each bit of the quotient. */
u64_pair __aeabi_uldivmod(u64 a, u64 b) {
  u64 bit = 1;
  u64 quotient = 0;
  for (; b != 0 && b <= a >> 1; b <<= 1) bit <<= 1;
  for (; bit != 0; bit >>= 1, b >>= 1) {
    if (a < b) continue;
    a -= b;
    quotient |= bit;
  }
  return (u64_pair){quotient, a};
}

static u64 negated_if(bool negative, u64 x) { return negative ? 0 - x : x; }

u64_pair __aeabi_ldivmod(int64_t a, int64_t b) {
  const u64_pair result = __aeabi_uldivmod(negated_if(a < 0, a), negated_if(b < 0, b));
  return (u64_pair){negated_if((a < 0) != (b < 0), result[0]), negated_if(a < 0, result[1])};
}

static u64 narrowed(u64_pair pair) { return join(low(pair[1]), low(pair[0])); }
u64 __aeabi_uidivmod(u32 a, u32 b) { return narrowed(__aeabi_uldivmod(a, b)); }
u64 __aeabi_idivmod(int32_t a, int32_t b) { return narrowed(__aeabi_ldivmod(a, b)); }
u32 __aeabi_uidiv(u32 a, u32 b) { return low(__aeabi_uidivmod(a, b)); }
u32 __aeabi_idiv(int32_t a, int32_t b) { return low(__aeabi_idivmod(a, b)); }

/* Doubles. */

static const u64 sign_bit = 1ULL << 63;
static const u64 infinity = 0x7ffULL << 52;
static const u64 not_a_number = 0xfffULL << 51;

static u64 magnitude(u64 x) { return x & ~sign_bit; }
static bool is_nan(u64 x) { return magnitude(x) > infinity; }
static bool is_infinite(u64 x) { return magnitude(x) == infinity; }
static bool is_zero(u64 x) { return magnitude(x) == 0; }

/* The last bit records whether anything was lost, which is all that rounding needs to know. */
static u64 shift_sticky(u64 x, int count) {
  if (count >= 64) return x != 0;
  return x >> count | (x >> count << count != x);
}

/* Shifts up to the top bit, and keeps significand × 2^exponent the same. */
static u64 normalize(u64 significand, int* exponent) {
  for (int step = 32; step > 0; step /= 2) {
    if (significand >> (64 - step) != 0) continue;
    significand <<= step;
    *exponent -= step;
  }
  return significand;
}

/* The magnitude of a finite double, as normalized significand × 2^exponent. */
static u64 unpack(u64 x, int* exponent) {
  const int field = (int)(magnitude(x) >> 52);
  *exponent = field - 1023 - 63;
  if (field != 0) return x << 11 | sign_bit;
  return normalize(x << 12, exponent);
}

static u64 pack(u64 significand, int exponent, int fraction_bits, int bias) {
  if (significand == 0) return 0;
  if (significand < sign_bit) significand = normalize(significand, &exponent);
  const int field = exponent + 63 + bias;
  if (field > 2 * bias) return (u64)((2 * bias) + 1) << fraction_bits;
  const u64 guarded = shift_sticky(significand, 61 - fraction_bits + (field < 1 ? 1 - field : 0));
  const u64 rounded = (guarded + 1 + (guarded >> 2 & 1)) >> 2;
  return ((u64)(field < 1 ? 0 : field - 1) << fraction_bits) + rounded;
}

/* These take their sign from the top bit of `sign`. */
static u64 make_double(u64 sign, u64 significand, int exponent) {
  return (sign & sign_bit) | pack(significand, exponent, 52, 1023);
}
static u32 make_float(u64 sign, u64 significand, int exponent) {
  return high(sign & sign_bit) | low(pack(significand, exponent, 23, 127));
}

u64 __aeabi_dadd(u64 a, u64 b) {
  const u64 large = magnitude(a) < magnitude(b) ? b : a;
  const u64 small = a ^ b ^ large;
  if ((a ^ b) == sign_bit && !is_nan(a)) return is_infinite(a) ? not_a_number : 0;
  if (magnitude(large) >= infinity || is_zero(small)) return large;
  int exponent, small_exponent;
  const u64 x = unpack(large, &exponent) >> 1;
  const u64 significand = unpack(small, &small_exponent) >> 1;
  const u64 y = shift_sticky(significand, exponent - small_exponent);
  return make_double(large, (a ^ b) & sign_bit ? x - y : x + y, exponent + 1);
}

u64 __aeabi_dsub(u64 a, u64 b) { return __aeabi_dadd(a, b ^ sign_bit); }

u64 __aeabi_dmul(u64 a, u64 b) {
  if (is_nan(a) || is_nan(b)) return not_a_number;
  if (is_infinite(a) || is_infinite(b)) {
    return is_zero(a) || is_zero(b) ? not_a_number : ((a ^ b) & sign_bit) | infinity;
  }
  int a_exponent, b_exponent;
  const u64 x = unpack(a, &a_exponent);
  const u64 y = unpack(b, &b_exponent);
  const u64 bottom = (u64)low(x) * low(y);
  const u64 middle = ((u64)high(x) * low(y)) + high(bottom);
  const u64 other = ((u64)low(x) * high(y)) + low(middle);
  const u64 top = ((u64)high(x) * high(y)) + high(middle) + high(other);
  return make_double(a ^ b, top | ((low(bottom) | low(other)) != 0), a_exponent + b_exponent + 64);
}

u64 __aeabi_ddiv(u64 a, u64 b) {
  const bool grows = is_infinite(a) || is_zero(b);
  const bool vanishes = is_zero(a) || is_infinite(b);
  if (is_nan(a) || is_nan(b) || (grows && vanishes)) return not_a_number;
  if (grows || vanishes) return ((a ^ b) & sign_bit) | (grows ? infinity : 0);
  int a_exponent, b_exponent;
  u64 rest = unpack(a, &a_exponent) >> 2;
  const u64 divisor = unpack(b, &b_exponent) >> 2;
  u64 quotient = 0;
  for (int i = 0; i <= 56; ++i, rest <<= 1) {
    quotient = quotient << 1 | (rest >= divisor);
    if (rest >= divisor) rest -= divisor;
  }
  return make_double(a ^ b, quotient | (rest != 0), a_exponent - b_exponent - 56);
}

u64 ingot_sqrt(u64 x) __asm__("sqrt");
u64 ingot_sqrt(u64 x) {
  if (is_zero(x) || x == infinity) return x;
  if (x > infinity) return not_a_number;
  int exponent;
  u64 significand = unpack(x, &exponent);
  if (exponent & 1) {
    significand >>= 1;
    ++exponent;
  }
  u64 root = 0;
  u64 rest = 0;
  for (int i = 0; i < 56; ++i, significand <<= 2) {
    const u64 trial = root << 2 | 1;
    rest = rest << 2 | significand >> 62;
    root = root << 1 | (rest >= trial);
    if (rest >= trial) rest -= trial;
  }
  return make_double(0, root | (rest != 0), (exponent / 2) - 24);
}

/* Numbers compare as these integers do. */
static int64_t rank(u64 x) { return (int64_t)negated_if(x >= sign_bit, magnitude(x)); }
int __aeabi_dcmpun(u64 a, u64 b) { return is_nan(a) || is_nan(b); }
int __aeabi_dcmpeq(u64 a, u64 b) { return !__aeabi_dcmpun(a, b) && rank(a) == rank(b); }
int __aeabi_dcmplt(u64 a, u64 b) { return !__aeabi_dcmpun(a, b) && rank(a) < rank(b); }
int __aeabi_dcmple(u64 a, u64 b) { return !__aeabi_dcmpun(a, b) && rank(a) <= rank(b); }
int __aeabi_dcmpgt(u64 a, u64 b) { return __aeabi_dcmplt(b, a); }
int __aeabi_dcmpge(u64 a, u64 b) { return __aeabi_dcmple(b, a); }

/* Kernels use the result only where it fits, so one routine serves every integer type. */
u64 __aeabi_d2lz(u64 x) {
  int exponent;
  const u64 significand = unpack(x, &exponent);
  return exponent > 0 || exponent < -63 ? 0 : negated_if(x >= sign_bit, significand >> -exponent);
}
u64 __aeabi_d2ulz(u64 x) { return __aeabi_d2lz(x); }
u32 __aeabi_d2iz(u64 x) { return low(__aeabi_d2lz(x)); }
u32 __aeabi_d2uiz(u64 x) { return low(__aeabi_d2lz(x)); }

u64 __aeabi_ul2d(u64 x) { return make_double(0, x, 0); }
u64 __aeabi_l2d(int64_t x) { return make_double(x, negated_if(x < 0, x), 0); }
u64 __aeabi_ui2d(u32 x) { return __aeabi_ul2d(x); }
u64 __aeabi_i2d(int32_t x) { return __aeabi_l2d(x); }

/* Floats go through doubles, which have enough precision that rounding twice does no harm. */

u64 __aeabi_f2d(u32 x) {
  const u64 sign = join(x, 0) & sign_bit;
  const u32 field = x >> 23 & 0xff;
  const u64 fraction = x & 0x7fffff;
  if (field == 0) return make_double(sign, fraction, -149);
  return sign | (u64)(field == 0xff ? 0x7ff : field + (1023 - 127)) << 52 | fraction << 29;
}

u32 __aeabi_d2f(u64 x) {
  if (is_nan(x)) return 0x7fc00000;
  int exponent;
  const u64 significand = unpack(x, &exponent);
  return make_float(x, significand, exponent);
}

#define ARITHMETIC(name)                                                 \
  u32 __aeabi_f##name(u32 a, u32 b) {                                    \
    return __aeabi_d2f(__aeabi_d##name(__aeabi_f2d(a), __aeabi_f2d(b))); \
  }
#define COMPARISON(name) \
  int __aeabi_f##name(u32 a, u32 b) { return __aeabi_d##name(__aeabi_f2d(a), __aeabi_f2d(b)); }

ARITHMETIC(add)
ARITHMETIC(sub)
ARITHMETIC(mul)
ARITHMETIC(div)
COMPARISON(cmpun)
COMPARISON(cmpeq)
COMPARISON(cmplt)
COMPARISON(cmple)
COMPARISON(cmpgt)
COMPARISON(cmpge)

u32 ingot_sqrtf(u32 x) __asm__("sqrtf");
u32 ingot_sqrtf(u32 x) { return __aeabi_d2f(ingot_sqrt(__aeabi_f2d(x))); }

u64 __aeabi_f2lz(u32 x) { return __aeabi_d2lz(__aeabi_f2d(x)); }
u64 __aeabi_f2ulz(u32 x) { return __aeabi_f2lz(x); }
u32 __aeabi_f2iz(u32 x) { return low(__aeabi_f2lz(x)); }
u32 __aeabi_f2uiz(u32 x) { return low(__aeabi_f2lz(x)); }

u32 __aeabi_ul2f(u64 x) { return make_float(0, x, 0); }
u32 __aeabi_l2f(int64_t x) { return make_float(x, negated_if(x < 0, x), 0); }
u32 __aeabi_ui2f(u32 x) { return __aeabi_ul2f(x); }
u32 __aeabi_i2f(int32_t x) { return __aeabi_l2f(x); }

#ifdef __riscv /* It calls the same routines by GCC's names. */

#define ALSO(name, arm_name) \
  __typeof(__aeabi_##arm_name) __##name __attribute__((alias("__aeabi_" #arm_name)));

/* Each gives a number that compares with zero as a does with b, or else fails that comparison. */
#define FLOAT_TYPE(bits, type, t)                                            \
  int __eq##type##2(bits a, bits b) { return !__aeabi_##t##cmpeq(a, b); }    \
  int __ne##type##2(bits a, bits b) { return !__aeabi_##t##cmpeq(a, b); }    \
  int __lt##type##2(bits a, bits b) { return -__aeabi_##t##cmplt(a, b); }    \
  int __le##type##2(bits a, bits b) { return !__aeabi_##t##cmple(a, b); }    \
  int __gt##type##2(bits a, bits b) { return __aeabi_##t##cmpgt(a, b); }     \
  int __ge##type##2(bits a, bits b) { return __aeabi_##t##cmpge(a, b) - 1; } \
  ALSO(unord##type##2, t##cmpun)                                             \
  ALSO(add##type##3, t##add)                                                 \
  ALSO(sub##type##3, t##sub)                                                 \
  ALSO(mul##type##3, t##mul)                                                 \
  ALSO(div##type##3, t##div)                                                 \
  ALSO(fix##type##si, t##2iz)                                                \
  ALSO(fixuns##type##si, t##2uiz)                                            \
  ALSO(fix##type##di, t##2lz)                                                \
  ALSO(fixuns##type##di, t##2ulz)                                            \
  ALSO(floatsi##type, i2##t)                                                 \
  ALSO(floatunsi##type, ui2##t)                                              \
  ALSO(floatdi##type, l2##t)                                                 \
  ALSO(floatundi##type, ul2##t)

FLOAT_TYPE(u32, sf, f)
FLOAT_TYPE(u64, df, d)
ALSO(extendsfdf2, f2d)
ALSO(truncdfsf2, d2f)

u64 __udivdi3(u64 a, u64 b) { return __aeabi_uldivmod(a, b)[0]; }
u64 __umoddi3(u64 a, u64 b) { return __aeabi_uldivmod(a, b)[1]; }
u64 __divdi3(int64_t a, int64_t b) { return __aeabi_ldivmod(a, b)[0]; }
u64 __moddi3(int64_t a, int64_t b) { return __aeabi_ldivmod(a, b)[1]; }

#endif
