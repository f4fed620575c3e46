/* Which vector instructions both the processor and the operating system support. */
#ifndef FASTLOGIT_CPU_H
#define FASTLOGIT_CPU_H

#if defined(__x86_64__) || defined(_M_X64)

#ifdef _MSC_VER
#include <intrin.h>
#define cpu_query(leaf, out) __cpuidex((int *)(out), leaf, 0)
#ifdef __clang__
__attribute__((target("xsave")))
#endif
static unsigned cpu_saved_state(void) { return (unsigned)_xgetbv(0); }
#else
#include <cpuid.h>
#define cpu_query(leaf, out) __cpuid_count(leaf, 0, (out)[0], (out)[1], (out)[2], (out)[3])
static unsigned cpu_saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

#define CPU_HAS(bits, wanted) (((bits) & (wanted)) == (wanted))

#ifdef __APPLE__
#include <stdio.h>
#include <sys/sysctl.h>
/* macOS starts to save a thread's AVX-512 registers only when the thread first uses them, so XCR0
 * says nothing. Before Darwin 21.3 (macOS 12.2), a signal could corrupt the mask registers. */
static int cpu_saves_avx512(unsigned state) {
    char release[64] = {0};
    int enabled = 0, major = 0, minor = 0;
    size_t size = sizeof enabled, length = sizeof release - 1;
    (void)state;
    if (sysctlbyname("hw.optional.avx512f", &enabled, &size, NULL, 0) || !enabled) return 0;
    if (sysctlbyname("kern.osrelease", release, &length, NULL, 0)) return 0;
    return sscanf(release, "%d.%d", &major, &minor) == 2 && 100 * major + minor >= 2103;
}
#else
static int cpu_saves_avx512(unsigned state) { return CPU_HAS(state, 0xe6u); }
#endif

/* 0: SSE2, 1: AVX2 and FMA, 2: AVX-512. */
static int cpu_level(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    /* MSVC's /arch flags also let it use BMI, and AVX-512 CD and BW. */
    const unsigned bmi_avx2 = 1u << 3 | 1u << 5 | 1u << 8;
    const unsigned avx512_f_dq_cd_bw_vl = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
    unsigned registers[4], state;
    cpu_query(0, registers);
    if (registers[0] < 7) return 0;
    cpu_query(1, registers);
    if (!CPU_HAS(registers[2], fma_osxsave_avx)) return 0;
    state = cpu_saved_state();
    cpu_query(7, registers);
    if (!CPU_HAS(state, 0x06u) || !CPU_HAS(registers[1], bmi_avx2)) return 0;
    return CPU_HAS(registers[1], avx512_f_dq_cd_bw_vl) && cpu_saves_avx512(state) ? 2 : 1;
}

#else
static int cpu_level(void) { return -1; } /* 64-bit ARM, which always has NEON */
#endif

#endif
