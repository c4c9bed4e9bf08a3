/* A thin layer over one instruction set's vectors, for the files in isa/, which are compiled once for each.
 *
 * bz_floats and bz_ints are the compiler's own vector types: arithmetic, shifts and bitwise operators work on them, a
 * scalar operand is repeated, and a cast between the two keeps the bits. Only what operators cannot say is here.
 * No load or store needs alignment. */
#ifndef BZ_BACKENDS_CPU_VECTOR_H
#define BZ_BACKENDS_CPU_VECTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define BZ_INLINE static inline __attribute__((always_inline))
/* Before a loop of few and known turns, so that the arrays that it indexes become registers. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define BZ_UNROLL _Pragma("clang loop unroll(full)") /* given a count, it unrolls before it inlines */
#else
#define BZ_UNROLL _Pragma("GCC unroll 32")
#endif

#define BZ_EACH(i, count) BZ_UNROLL for (int(i) = 0; (i) < (count); (i)++)

/* Hides an integer or a pointer from the optimiser, at no cost, so that it is used as written. */
#define BZ_OPAQUE(variable) __asm__("" : "+r"(variable))

/* Into the second-level cache. Any address will do. */
BZ_INLINE void bz_prefetch_far(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Also takes the line from the other cores that hold it. */
BZ_INLINE void bz_prefetch_to_write(uintptr_t address) {
#if (defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)) && defined(__clang__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address)); /* it refuses the form below, which saves a register */
#elif defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
    __asm__ volatile("prefetchw %a0" : : "p"(address));
#else
    __builtin_prefetch((const void *)address, 1);
#endif
}

/* BZ_ISA_NAME(name) is name_avx512, name_avx2 or name_baseline: see BZ_ISA_DECLARE in isa.h. */
#if defined(BZ_ISA_AVX512)
#define BZ_LANES 16
#define BZ_REGISTERS 32
#define BZ_ISA_NAME(name) name##_avx512
#elif defined(BZ_ISA_AVX2)
#define BZ_LANES 8
#define BZ_REGISTERS 16
#define BZ_ISA_NAME(name) name##_avx2
#else
#define BZ_LANES 4
#ifdef __aarch64__
#define BZ_REGISTERS 32
#else
#define BZ_REGISTERS 16
#endif
#define BZ_ISA_NAME(name) name##_baseline
#endif

typedef float bz_floats __attribute__((vector_size(4 * BZ_LANES)));
typedef int32_t bz_ints __attribute__((vector_size(4 * BZ_LANES)));
typedef uint32_t bz_bits __attribute__((vector_size(4 * BZ_LANES))); /* wraps, and shifts in zeros */

BZ_INLINE bz_floats bz_vload(const float *from) {
    bz_floats v;
    memcpy(&v, from, sizeof v);
    return v;
}
typedef float bz_loose_floats __attribute__((vector_size(4 * BZ_LANES), aligned(4)));
BZ_INLINE void bz_vstore(float *to, bz_floats v) { *(bz_loose_floats *)to = v; }
BZ_INLINE bz_floats bz_vzero(void) { return (bz_floats){0}; }
BZ_INLINE bz_floats bz_vsplat(float x) { return x - bz_vzero(); } /* adding zero would lose the sign of -0 */
BZ_INLINE bz_ints bz_vsplat_int(int32_t x) { return x + (bz_ints){0}; }
BZ_INLINE bz_floats bz_vfrom_ints(bz_ints v) { return __builtin_convertvector(v, bz_floats); }
BZ_INLINE bz_ints bz_vtruncate(bz_floats v) { return __builtin_convertvector(v, bz_ints); } /* within range */
BZ_INLINE bz_floats bz_vabs(bz_floats v) { return (bz_floats)((bz_ints)v & INT32_MAX); }
BZ_INLINE bz_floats bz_vcopysign(bz_floats size, bz_floats sign) {
    return (bz_floats)(((bz_ints)size & INT32_MAX) | ((bz_ints)sign & INT32_MIN));
}

/* Each of these defines bz_mask, a truth for each lane that &, | and ~ combine, and:
 *   bz_vload_part(from, count), bz_vstore_part(to, v, count)   the first 0 to BZ_LANES lanes; the others load as zero
 *   bz_vfma(a, b, c)                   a * b + c, rounded once where the processor can
 *   bz_vmax(a, b), bz_vmin(a, b)       b when either is NaN
 *   bz_vsqrt, bz_vfloor, bz_vceil, bz_vround (ties to even)
 *   bz_vless, bz_vless_equal, bz_vequal (all false with a NaN), bz_vless_int, bz_vequal_int
 *   bz_vselect(mask, yes, no), bz_vany(mask)
 *   bz_vsum(v), bz_vlargest(v)         over the lanes; the latter may lose a NaN
 *   bz_vshuffle(v, from)               lane i is v[from[i]], which must lie in the same half as i
 *   bz_vtranspose(rows)                of BZ_LANES vectors, in place */
#if defined(BZ_ISA_AVX512)
#include "backends/cpu/vector_avx512.h"
#elif defined(BZ_ISA_AVX2)
#include "backends/cpu/vector_avx2.h"
#else
#include "backends/cpu/vector_baseline.h"
#endif

/* sum + a * b, in the sum's own register and in the order written. Left to themselves, compilers move the sums of a
 * full register tile about until some spill. */
BZ_INLINE bz_floats bz_vaccumulate(bz_floats sum, bz_floats a, bz_floats b) {
#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return bz_vfma(a, b, sum);
#endif
}

BZ_INLINE bz_mask bz_vis_nan(bz_floats v) { return (bz_mask)~bz_vequal(v, v); }
/* NaN when either is. */
BZ_INLINE bz_floats bz_vmax_nan(bz_floats a, bz_floats b) { return bz_vselect(bz_vequal(a, a), bz_vmax(a, b), a); }
BZ_INLINE bz_floats bz_vmin_nan(bz_floats a, bz_floats b) { return bz_vselect(bz_vequal(a, a), bz_vmin(a, b), a); }
/* 0, 1, 2, ... */
BZ_INLINE bz_ints bz_vlane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    bz_ints v;
    memcpy(&v, numbers, sizeof v);
    return v;
}
/* True in the first `count` lanes. */
BZ_INLINE bz_mask bz_vfirst(int count) { return bz_vless_int(bz_vlane_numbers(), bz_vsplat_int(count)); }
/* A whole vector when `left` elements are enough for one, else a part. `left` is positive. */
BZ_INLINE bz_floats bz_vload_up_to(const float *from, int64_t left) {
    return left >= BZ_LANES ? bz_vload(from) : bz_vload_part(from, (int)left);
}
BZ_INLINE void bz_vstore_up_to(float *to, bz_floats v, int64_t left) {
    if (left >= BZ_LANES)
        bz_vstore(to, v);
    else
        bz_vstore_part(to, v, (int)left);
}

#endif
