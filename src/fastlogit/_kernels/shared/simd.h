/* Vectors of doubles, as wide as the compiler's target allows, and exp and log1p on them.
 *
 * Intrinsics, because MSVC has no vector extensions and GCC keeps exp scalar without
 * -ffast-math. The *_part loads read only the first n < LANES values, and zero the rest.
 * v_max(a, b) returns b where b is NaN. v_pick(t, i) is t at the next LANES indices of i, by single
 * loads, since a gather instruction is slower on many processors.
 */
#ifndef FASTLOGIT_SIMD_H
#define FASTLOGIT_SIMD_H

#ifdef _MSC_VER
#define V_INLINE static __forceinline
#else
#define V_INLINE static inline __attribute__((always_inline))
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#endif

V_INLINE void prefetch(const void *address) {
#if defined(__GNUC__)
    __builtin_prefetch(address);
    __asm__ volatile(""); /* GCC deletes a loop that does nothing but prefetch */
#elif defined(_M_X64)
    _mm_prefetch((const char *)address, _MM_HINT_T0);
#endif
}

/* A sanitized build puts so many forbidden doubles between the pieces of one allocation. */
#ifdef FASTLOGIT_SANITIZE
#include <sanitizer/asan_interface.h>
#define FENCE 8
#define fence(start) __asan_poison_memory_region(start, FENCE * sizeof(double))
#else
#define FENCE 0
#define fence(start) (void)0
#endif

#define V_TWO_52 4503599627370496.0

#if defined(__AVX512F__)
#define INSTRUCTION_SET "avx512"
#define LANES 8
#define REGISTERS 32
#define V_OP(name) _mm512_##name##_pd
typedef __m512d vec;
#define V_FIRST(n) ((__mmask8)((1u << (n)) - 1))
#define v_load_part(p, n) _mm512_maskz_loadu_pd(V_FIRST(n), p)
#define v_load_single(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
#define v_load_single_part(p, n) _mm512_cvtps_pd(_mm256_maskz_loadu_ps(V_FIRST(n), p))
#define v_pick(t, i) _mm512_setr_pd((t)[(i)[0]], (t)[(i)[1]], (t)[(i)[2]], (t)[(i)[3]], \
                                    (t)[(i)[4]], (t)[(i)[5]], (t)[(i)[6]], (t)[(i)[7]])
#define v_fma _mm512_fmadd_pd
#define v_if_less(a, b, yes, no) _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes)
#define v_bits_up(a) _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(a), 52))
#define v_bits_down(a) _mm512_castsi512_pd(_mm512_srli_epi64(_mm512_castpd_si512(a), 52))
#define v_sum _mm512_reduce_add_pd
V_INLINE vec v_pair_sums(vec a, vec b) {
    return _mm512_add_pd(_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
}
V_INLINE vec v_quarter_sums(vec a, vec b) {
    return _mm512_add_pd(_mm512_shuffle_f64x2(a, b, 0x88), _mm512_shuffle_f64x2(a, b, 0xdd));
}
V_INLINE vec v_sum_each(const vec *a) {
    return v_quarter_sums(v_quarter_sums(v_pair_sums(a[0], a[1]), v_pair_sums(a[2], a[3])),
                          v_quarter_sums(v_pair_sums(a[4], a[5]), v_pair_sums(a[6], a[7])));
}
V_INLINE void v_transpose(vec *a) {
    vec b[8], c[8];
    int i;
    for (i = 0; i < 4; i++) {
        b[i] = _mm512_unpacklo_pd(a[2 * i], a[2 * i + 1]);
        b[i + 4] = _mm512_unpackhi_pd(a[2 * i], a[2 * i + 1]);
    }
    for (i = 0; i < 4; i++) {
        c[i] = _mm512_shuffle_f64x2(b[2 * i], b[2 * i + 1], 0x88);
        c[i + 4] = _mm512_shuffle_f64x2(b[2 * i], b[2 * i + 1], 0xdd);
    }
    for (i = 0; i < 4; i++) {
        a[i] = _mm512_shuffle_f64x2(c[2 * i], c[2 * i + 1], 0x88);
        a[i + 4] = _mm512_shuffle_f64x2(c[2 * i], c[2 * i + 1], 0xdd);
    }
}

#elif defined(__AVX2__)
#define INSTRUCTION_SET "avx2"
#define LANES 4
#define REGISTERS 16
#define V_OP(name) _mm256_##name##_pd
typedef __m256d vec;
#define V_FIRST(n) _mm_cmpgt_epi32(_mm_set1_epi32((int)(n)), _mm_setr_epi32(0, 1, 2, 3))
#define v_load_part(p, n) _mm256_maskload_pd(p, _mm256_cvtepi32_epi64(V_FIRST(n)))
#define v_load_single(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
#define v_load_single_part(p, n) _mm256_cvtps_pd(_mm_maskload_ps(p, V_FIRST(n)))
#define v_pick(t, i) _mm256_setr_pd((t)[(i)[0]], (t)[(i)[1]], (t)[(i)[2]], (t)[(i)[3]])
#define v_fma _mm256_fmadd_pd
#define v_if_less(a, b, yes, no) _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_LT_OQ))
#define v_bits_up(a) _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(a), 52))
#define v_bits_down(a) _mm256_castsi256_pd(_mm256_srli_epi64(_mm256_castpd_si256(a), 52))
V_INLINE double v_sum(vec a) {
    __m128d half = _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_add_sd(half, _mm_unpackhi_pd(half, half)));
}
V_INLINE vec v_sum_each(const vec *a) {
    vec low = _mm256_add_pd(_mm256_unpacklo_pd(a[0], a[1]), _mm256_unpackhi_pd(a[0], a[1]));
    vec high = _mm256_add_pd(_mm256_unpacklo_pd(a[2], a[3]), _mm256_unpackhi_pd(a[2], a[3]));
    return _mm256_add_pd(_mm256_blend_pd(low, high, 12), _mm256_permute2f128_pd(low, high, 0x21));
}
V_INLINE void v_transpose(vec *a) {
    vec even = _mm256_unpacklo_pd(a[0], a[1]), later_even = _mm256_unpacklo_pd(a[2], a[3]);
    vec odd = _mm256_unpackhi_pd(a[0], a[1]), later_odd = _mm256_unpackhi_pd(a[2], a[3]);
    a[0] = _mm256_permute2f128_pd(even, later_even, 0x20);
    a[1] = _mm256_permute2f128_pd(odd, later_odd, 0x20);
    a[2] = _mm256_permute2f128_pd(even, later_even, 0x31);
    a[3] = _mm256_permute2f128_pd(odd, later_odd, 0x31);
}

#elif defined(__x86_64__) || defined(_M_X64)
#define INSTRUCTION_SET "sse2"
#define LANES 2
#define REGISTERS 16
#define V_OP(name) _mm_##name##_pd
typedef __m128d vec;
#define v_load_part(p, n) _mm_load_sd(p)
#define v_load_single(p) _mm_cvtps_pd(_mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)(p))))
#define v_load_single_part(p, n) _mm_set_sd(*(p))
#define v_pick(t, i) _mm_setr_pd((t)[(i)[0]], (t)[(i)[1]])
#define v_fma(a, b, c) _mm_add_pd(_mm_mul_pd(a, b), c)
#define v_bits_up(a) _mm_castsi128_pd(_mm_slli_epi64(_mm_castpd_si128(a), 52))
#define v_bits_down(a) _mm_castsi128_pd(_mm_srli_epi64(_mm_castpd_si128(a), 52))
V_INLINE vec v_if_less(vec a, vec b, vec yes, vec no) {
    vec less = _mm_cmplt_pd(a, b);
    return _mm_or_pd(_mm_and_pd(less, yes), _mm_andnot_pd(less, no));
}
V_INLINE double v_sum(vec a) { return _mm_cvtsd_f64(_mm_add_sd(a, _mm_unpackhi_pd(a, a))); }
V_INLINE vec v_sum_each(const vec *a) {
    return _mm_add_pd(_mm_unpacklo_pd(a[0], a[1]), _mm_unpackhi_pd(a[0], a[1]));
}
V_INLINE void v_transpose(vec *a) {
    vec first = _mm_unpacklo_pd(a[0], a[1]);
    a[1] = _mm_unpackhi_pd(a[0], a[1]);
    a[0] = first;
}

#elif defined(__aarch64__) || defined(_M_ARM64)
#include <arm_neon.h>
#define INSTRUCTION_SET "neon"
#define LANES 2
#define REGISTERS 32
typedef float64x2_t vec;
#define v_set vdupq_n_f64
#define v_load vld1q_f64
#define v_store vst1q_f64
#define v_add vaddq_f64
#define v_sub vsubq_f64
#define v_mul vmulq_f64
#define v_div vdivq_f64
#define v_max vmaxq_f64
#define v_abs vabsq_f64
#define v_or(a, b) \
    vreinterpretq_f64_u64(vorrq_u64(vreinterpretq_u64_f64(a), vreinterpretq_u64_f64(b)))
#define v_load_part(p, n) vsetq_lane_f64(*(p), v_set(0.0), 0)
#define v_load_single(p) vcvt_f64_f32(vld1_f32(p))
#define v_load_single_part(p, n) vsetq_lane_f64((double)*(p), v_set(0.0), 0)
#define v_pick(t, i) vsetq_lane_f64((t)[(i)[1]], v_set((t)[(i)[0]]), 1)
#define v_fma(a, b, c) vfmaq_f64(c, a, b)
#define v_if_less(a, b, yes, no) vbslq_f64(vcltq_f64(a, b), yes, no)
#define v_bits_up(a) vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(a), 52))
#define v_bits_down(a) vreinterpretq_f64_u64(vshrq_n_u64(vreinterpretq_u64_f64(a), 52))
#define v_sum vaddvq_f64
V_INLINE vec v_sum_each(const vec *a) { return vpaddq_f64(a[0], a[1]); }
V_INLINE void v_transpose(vec *a) {
    vec first = vzip1q_f64(a[0], a[1]);
    a[1] = vzip2q_f64(a[0], a[1]);
    a[0] = first;
}

#else
#error "fastlogit needs an x86-64 or a 64-bit ARM processor"
#endif

#ifdef V_OP
#define v_set V_OP(set1)
#define v_load V_OP(loadu)
#define v_store V_OP(storeu)
#define v_add V_OP(add)
#define v_sub V_OP(sub)
#define v_mul V_OP(mul)
#define v_div V_OP(div)
#define v_max V_OP(max)
#define v_or V_OP(or)
#define v_abs(a) V_OP(andnot)(v_set(-0.0), a)
#endif

#define v_zero() v_set(0.0)

/* ln 2 in two parts. The first has 32 bits, so that its product with an exponent is exact. */
#define V_LN2_HIGH 0.693147180369123816490
#define V_LN2_LOW 1.90821492927058770002e-10

/* 2^k, for whole k from -1022 to 1023. */
V_INLINE vec v_power_of_two(vec k) { return v_bits_up(v_add(k, v_set(V_TWO_52 + 1023))); }

V_INLINE vec v_line(vec x, double slope, double constant) {
    return v_fma(x, v_set(slope), v_set(constant));
}

/* e^x for x <= 0, subnormal results included: 2^k times the Taylor series of e^r, |r| < 0.35. */
V_INLINE vec v_exp(vec x) {
    vec k, r, square, fourth, low, middle, high, series;
    x = v_max(v_set(-750.0), x);
    k = v_sub(v_line(x, 1.4426950408889634, 1.5 * V_TWO_52), v_set(1.5 * V_TWO_52));
    r = v_fma(k, v_set(-V_LN2_LOW), v_fma(k, v_set(-V_LN2_HIGH), x));
    square = v_mul(r, r);
    fourth = v_mul(square, square);
    low = v_fma(v_line(r, 1.0 / 120, 1.0 / 24), square, v_line(r, 1.0 / 6, 0.5));
    middle = v_fma(v_line(r, 1.0 / 362880, 1.0 / 40320), square, v_line(r, 1.0 / 5040, 1.0 / 720));
    high = v_fma(v_line(r, 1.0 / 6227020800.0, 1.0 / 479001600), square,
                 v_line(r, 1.0 / 39916800, 1.0 / 3628800));
    series = v_fma(v_fma(high, fourth, middle), fourth, low);
    series = v_add(v_fma(series, square, r), v_set(1.0));
    /* Two factors, as 2^k alone may be subnormal. */
    return v_mul(v_mul(series, v_power_of_two(v_add(k, v_set(64.0)))),
                 v_set(1.0 / 18446744073709551616.0));
}

/* log(1 + x) for 0 <= x < 2^52: with 1 + x = 2^k (1 + f), it is k ln 2 + 2 atanh(f / (2 + f)). */
V_INLINE vec v_log1p(vec x) {
    vec k, f, s, square, fourth, eighth, low, high, series;
    k = v_bits_down(v_line(x, 1.4142135623730951, 1.4142135623730951));
    k = v_sub(v_or(k, v_set(V_TWO_52)), v_set(V_TWO_52 + 1023));
    f = v_mul(v_sub(x, v_sub(v_power_of_two(k), v_set(1.0))), v_power_of_two(v_sub(v_zero(), k)));
    s = v_div(f, v_add(f, v_set(2.0)));
    square = v_mul(s, s);
    fourth = v_mul(square, square);
    eighth = v_mul(fourth, fourth);
    low = v_fma(v_line(square, 2.0 / 9, 2.0 / 7), fourth, v_line(square, 2.0 / 5, 2.0 / 3));
    high = v_fma(v_line(square, 2.0 / 17, 2.0 / 15), fourth, v_line(square, 2.0 / 13, 2.0 / 11));
    series = v_fma(v_fma(v_line(square, 2.0 / 21, 2.0 / 19), eighth, high), eighth, low);
    series = v_fma(s, v_sub(v_mul(series, square), f), v_mul(k, v_set(V_LN2_LOW)));
    return v_fma(k, v_set(V_LN2_HIGH), v_add(f, series));
}

#endif
