/* For `.ci/emulate avx512`: SIMDe's AVX-512 intrinsics, which need only AVX2. */
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define __AVX512F__ 1

/* Without AVX-512, GCC asks only 32 bytes of this type's alignment. */
typedef simde__m512d aligned_vector __attribute__((aligned(64)));
#undef __m512d
#define __m512d aligned_vector

/* SIMDe's masked loads read the whole vector, whereas the processor reads only the mask's lanes. */
#define MASKED_LOAD(name, type, vector)                                \
    static inline vector name(unsigned mask, const type *values) {     \
        vector lanes = {0};                                            \
        for (int i = 0; i < 8; i++)                                    \
            if (mask >> i & 1) lanes[i] = values[i];                   \
        return lanes;                                                  \
    }
#undef _mm512_maskz_loadu_pd
#undef _mm256_maskz_loadu_ps
#define _mm512_maskz_loadu_pd masked_doubles
#define _mm256_maskz_loadu_ps masked_floats
MASKED_LOAD(masked_doubles, double, simde__m512d)
MASKED_LOAD(masked_floats, float, simde__m256)

/* SIMDe 0.8 lacks these two. */
#define _mm512_cvtps_pd(a) __builtin_convertvector(a, simde__m512d)
#define _mm512_reduce_add_pd sum_of_lanes
static inline double sum_of_lanes(simde__m512d a) {
    return ((a[0] + a[4]) + (a[2] + a[6])) + ((a[1] + a[5]) + (a[3] + a[7]));
}
