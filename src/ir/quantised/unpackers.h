/* Defines a bz_unpacker for each format, as unpack_NAME, in the includer's instruction set. */
#ifndef BZ_IR_QUANTISED_UNPACKERS_H
#define BZ_IR_QUANTISED_UNPACKERS_H

#include "ir/quantised/formats.h"

#include <string.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

#define BZ_FUNCTION static inline __attribute__((always_inline))
typedef uint8_t bz_u8;

BZ_FUNCTION float bz_f32_of_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

BZ_FUNCTION float bz_decode_float16(uint32_t bits) {
#ifdef __F16C__
    return _cvtsh_ss((uint16_t)bits);
#else
    uint32_t size = (bits & 0x7fff) << 13;
    float x = size >= 0x0f800000   ? bz_f32_of_bits(size | 0x7f800000)
              : size >= 0x00800000 ? bz_f32_of_bits(size + 0x38000000)
                                   : (float)(bits & 0x3ff) * 0x1p-24F;
    return bits & 0x8000 ? -x : x;
#endif
}

#include "ir/quantised/unpack.cuh"

#define BZ_DEFINE_UNPACKER(id, name, weights, bytes, ...)                                               \
    static void unpack_##id(const uint8_t *restrict blocks, int64_t count, float *restrict to) {        \
        for (; count > 0; count--, blocks += (bytes), to += (weights))                                  \
            _Pragma("GCC unroll 16") for (int part = 0; part < (weights) / BZ_UNPACKED_AT_ONCE; part++) \
                bz_unpack_##id(blocks, part, to + (ptrdiff_t)part * BZ_UNPACKED_AT_ONCE);               \
    }
BZ_FORMATS(BZ_DEFINE_UNPACKER)

#endif
