/* The formats' unpackers, compiled for each instruction set. */
#ifndef BZ_BACKENDS_CPU_UNPACKERS_H
#define BZ_BACKENDS_CPU_UNPACKERS_H

#include "backends/cpu/isa.h"
#include "ir/quantised/formats.h"

typedef struct bz_unpackers {
    bz_unpacker *of[BZ_FORMAT_END];
} bz_unpackers;
BZ_ISA_DECLARE(bz_unpackers, bz_vector_unpackers);

static inline void bz_fast_dequantiser_start(bz_dequantiser *d, bz_value node, bz_isa isa) {
    bz_dequantiser_start(d, node);
    d->unpack = BZ_ISA_PICK(bz_vector_unpackers, isa)->of[node->as.quantised.format];
}

#endif
