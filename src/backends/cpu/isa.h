/* What the processor offers: its widest instruction set and its caches. */
#ifndef BZ_BACKENDS_CPU_ISA_H
#define BZ_BACKENDS_CPU_ISA_H

#include "base/error.h"

typedef enum bz_isa { BZ_BASELINE, BZ_AVX2, BZ_AVX512 } bz_isa;

typedef struct bz_processor {
    bz_isa best;                       /* the widest that it has */
    bool has_byte_dots[BZ_AVX512 + 1]; /* beside each set: Arm's dot products, AVX-VNNI, and AVX-512's VNNI */
    bool has_bfloat_dots;              /* AVX512-BF16 */
    bool are_bfloat_dots_quick;        /* Intel's multiply half as much in a cycle as its float32 does */
    int64_t l1, l2;                    /* bytes of one core's data caches */
} bz_processor;

/* Found once. */
const bz_processor *bz_processor_info(void);
/* Whether the process may use Intel's matrix registers. The first call asks Linux, whose signal frames then grow. */
bool bz_processor_grants_amx(void);
/* The set that new kernels use: the best, unless BRAZE_ISA names a lower one ("baseline", "avx2"). */
bz_isa bz_isa_current(void);
/* Fails when BRAZE_ISA names no set, or one that the processor lacks. */
bool bz_isa_check(bz_error *err);
/* "SSE2" or "NEON", "AVX2", "AVX-512". */
const char *bz_isa_name(bz_isa isa);

/* A file in isa/ defines an object, such as a table of functions, as BZ_ISA_NAME(name). BZ_ISA_DECLARE declares all
 * its copies, and BZ_ISA_PICK is the address of the one for `isa`. */
#ifdef __x86_64__
#define BZ_ISA_DECLARE(type, name) extern const type name##_baseline, name##_avx2, name##_avx512
#define BZ_ISA_PICK(name, isa) \
    ((isa) == BZ_AVX512 ? &name##_avx512 : (isa) == BZ_AVX2 ? &name##_avx2 : &name##_baseline)
#else
#define BZ_ISA_DECLARE(type, name) extern const type name##_baseline
#define BZ_ISA_PICK(name, isa) ((void)(isa), &name##_baseline)
#endif

#endif
