// Vectors of floats, and the `real` numbers that are multiplied: bf16 if BF16 is defined, else fp32.
#pragma once
#include <immintrin.h>
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#ifdef __AVX512F__
enum { LANES = 16 };
#define INTRINSIC(name) _mm512_##name##_ps
#define LANE_NUMBERS ((ints){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#else
enum { LANES = 8 };
#define INTRINSIC(name) _mm256_##name##_ps
#define LANE_NUMBERS ((ints){0, 1, 2, 3, 4, 5, 6, 7})
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
// What one lane multiplies in one step: an fp32 number, or two neighbouring bf16 ones.
typedef float word __attribute__((may_alias));

#define AT(address) (*(vec *)(address))
#define LOG2_E 1.44269504f

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long parts(long count, long size) { return (count + size - 1) / size; }
INLINE vec splat(float x) { return INTRINSIC(set1)(x); }
INLINE vec larger(vec a, vec b) { return INTRINSIC(max)(a, b); }  // b, if either is NaN
INLINE vec smaller(vec a, vec b) { return INTRINSIC(min)(a, b); }

INLINE float total(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        x += __builtin_shuffle(x, LANE_NUMBERS ^ half);
    return x[0];
}

#ifdef BF16
typedef uint16_t real;
enum { PER_WORD = 2, EXP_DEGREE = 4 };

INLINE vec widened(halves x) { return (vec)((ints)_mm512_cvtepu16_epi32((__m256i)x) << 16); }
INLINE halves rounded(vec x) { return (halves)_mm512_cvtneps_pbh(x); }
INLINE vec load(const real *from) { return widened(*(const halves *)from); }
INLINE void store(real *to, vec x) { *(halves *)to = rounded(x); }
INLINE vec add_product(vec sum, vec a, vec b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
// Words of neighbours from two vectors that follow one another.
INLINE vec joined(const vec *x) { return (vec)_mm512_cvtne2ps_pbh(x[1], x[0]); }
// Words of the same lanes from two vectors.
INLINE vec paired(const vec *x) {
    ints order = LANE_NUMBERS | (LANE_NUMBERS + LANES) << 16;
    return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)joined(x));
}
#else
typedef float real;
enum { PER_WORD = 1, EXP_DEGREE = 6 };

INLINE vec widened(halves x) { return (vec)(__builtin_convertvector(x, ints) << 16); }
INLINE halves rounded(vec x) {  // to nearest, ties to even
    return __builtin_convertvector(((ints)x + 0x7fff + ((ints)x >> 16 & 1)) >> 16, halves);
}
INLINE vec load(const real *from) { return AT(from); }
INLINE void store(real *to, vec x) { AT(to) = x; }
INLINE vec add_product(vec sum, vec a, vec b) { return INTRINSIC(fmadd)(a, b, sum); }
INLINE vec joined(const vec *x) { return *x; }
INLINE vec paired(const vec *x) { return *x; }
#endif

// 2 to the power x, from its Taylor series. It is zero long before it would be subnormal and slow.
INLINE vec power_of_two(vec x) {
    static const float terms[] = {1,          .693147181, .240226507, .0555041087,
                                  .009618129, .001333356, .000154035};
    const float rounder = 0x1.8p23f + 127;  // leaves the whole part in the low bits, as an exponent
    x = smaller(splat(126), x);
    vec whole = x + rounder, fraction = x - (whole - rounder), sum = splat(terms[EXP_DEGREE]);
    UNROLLED for (int i = EXP_DEGREE - 1; i >= 0; i--) sum = sum * fraction + terms[i];
    return (vec)((ints)(sum * (vec)((ints)whole << 23)) & ~(ints)(x < -64));
}
