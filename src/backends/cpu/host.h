/* The copies of ir/host/kernels.h for each instruction set. */
#ifndef BZ_BACKENDS_CPU_HOST_H
#define BZ_BACKENDS_CPU_HOST_H

#include "backends/cpu/isa.h"
#include "ir/host/kernels.h"

BZ_ISA_DECLARE(bz_score_kernels, bz_scores);

static inline bz_host_kernels bz_host_kernels_for(bz_isa isa) { return (bz_host_kernels){BZ_ISA_PICK(bz_scores, isa)}; }

#endif
