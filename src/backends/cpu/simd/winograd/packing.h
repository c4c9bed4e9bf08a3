/* Weights for Winograd's convolution: a packed matrix for each point. Floats then have what guard.h needs: the
 * five taps that are not themselves points, the rows' scales, and each strip's `least`. */
#ifndef BZ_BACKENDS_CPU_SIMD_WINOGRAD_PACKING_H
#define BZ_BACKENDS_CPU_SIMD_WINOGRAD_PACKING_H

#include "backends/cpu/simd/winograd/guard.h"
#include "backends/cpu/simd/words.h"

/* The variant of the other two methods is their m. */
static inline bool bz_winograd_is_integer(const bz_simd_form *form) { return form->variant == BZ_WORD_PAIR; }
static inline int bz_winograd_m(const bz_simd_form *form) { return bz_winograd_is_integer(form) ? 2 : form->variant; }
const bz_winograd_transforms *bz_winograd_transforms_of(const bz_simd_form *form);

/* Where the parts start, and the size of the whole, in floats. */
typedef struct bz_winograd_layout {
    int64_t pitch; /* between the points */
    int64_t taps[BZ_TAPS], scales, leasts, size;
} bz_winograd_layout;

bz_winograd_layout bz_winograd_lay_out(const bz_simd_form *form, int64_t depth, int64_t columns);
bz_simd_packer bz_winograd_pack;

#endif
