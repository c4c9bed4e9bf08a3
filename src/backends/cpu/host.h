/* The copies of ir/host/kernels.h for each instruction set. */
#ifndef BZ_BACKENDS_CPU_HOST_H
#define BZ_BACKENDS_CPU_HOST_H

#include "backends/cpu/isa.h"
#include "ir/host/kernels.h"

BZ_ISA_DECLARE(bz_score_kernels, bz_scores);
BZ_ISA_DECLARE(bz_fourier_kernels, bz_fourier);
BZ_ISA_DECLARE(bz_box_kernels, bz_boxes);

static inline bz_host_kernels bz_host_kernels_for(bz_isa isa) {
    return (bz_host_kernels){BZ_ISA_PICK(bz_scores, isa), BZ_ISA_PICK(bz_fourier, isa), BZ_ISA_PICK(bz_boxes, isa)};
}

#endif
