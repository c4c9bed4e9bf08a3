/* The unpacking of each format in formats.h, for the host and the GPU alike.
 *
 * bz_unpack_NAME(b, part, w) stores the 16 numbers from 16 * part on of the block at `b`. The includer provides
 * BZ_FUNCTION, bz_u8, bz_f32_of_bits and bz_decode_float16, as fusion/prelude.cuh does. */
#ifndef BZ_IR_QUANTISED_UNPACK_CUH
#define BZ_IR_QUANTISED_UNPACK_CUH

#define BZ_UNPACKER(name) BZ_FUNCTION void bz_unpack_##name(const bz_u8 *__restrict b, int part, float *__restrict w)
#define BZ_SIXTEEN for (int i = 0; i < 16; i++)

/* Declares 16 ints with the bytes from `b` on. Loops over those fill the widest vectors, as loops over bytes do not. */
#define BZ_BYTES(name, b) \
    int name[16];         \
    BZ_WIDEN(b, name)
/* The includer may have a faster way. */
#ifndef BZ_WIDEN
#define BZ_WIDEN(b, ints) BZ_SIXTEEN(ints)[i] = (b)[i]
#endif

BZ_FUNCTION float bz_half_at(const bz_u8 *b) { return bz_decode_float16(b[0] | (unsigned)b[1] << 8); }
/* Field number `index` of `bits` bits in a byte, the lowest first. */
BZ_FUNCTION int bz_field(int byte, int bits, int index) { return byte >> bits * index & ((1 << bits) - 1); }

/* Codes in their order, the lowest bits first. */

BZ_FUNCTION unsigned bz_word_at(const bz_u8 *b) {
    return b[0] | (unsigned)b[1] << 8 | (unsigned)b[2] << 16 | (unsigned)b[3] << 24;
}

BZ_UNPACKER(uint2) {
    const unsigned word = bz_word_at(b + 4 * part);
    BZ_SIXTEEN w[i] = (float)(int)(word >> 2 * i & 3);
}

BZ_FUNCTION void bz_nibbles_in_order(const bz_u8 *b, int is_upper_first, int *codes) {
    const unsigned low = bz_word_at(b), high = bz_word_at(b + 4);
    BZ_SIXTEEN codes[i] = (int)((i < 8 ? low : high) >> 4 * ((i & 7) ^ is_upper_first) & 15);
}

BZ_UNPACKER(uint4) {
    int codes[16];
    bz_nibbles_in_order(b + 8 * part, 0, codes);
    BZ_SIXTEEN w[i] = (float)codes[i];
}

BZ_UNPACKER(uint8) { BZ_SIXTEEN w[i] = (float)b[16 * part + i]; }

/* Of a table of 16. The includer may have a faster way. */
#ifndef BZ_LOOK_UP
#define BZ_LOOK_UP(levels, codes, scale, w) BZ_SIXTEEN(w)[i] = (scale) * (levels)[(codes)[i]]
#endif

BZ_FUNCTION void bz_unpack_levels(const float *levels, const bz_u8 *__restrict b, int is_upper_first,
                                  float *__restrict w) {
    int codes[16];
    bz_nibbles_in_order(b, is_upper_first, codes);
    BZ_LOOK_UP(levels, codes, 1.0F, w);
}

BZ_UNPACKER(e2m1) {
    static const float levels[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    bz_unpack_levels(levels, b + 8 * part, 0, w);
}

/* bitsandbytes' formats have the upper half of a byte first. */

BZ_UNPACKER(fp4) {
    static const float levels[16] = {0,     1 / 192.0F,  2 / 3.0F,  1,  1 / 3.0F,  0.5F,  1 / 6.0F,  0.25F,
                                     -0.0F, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F};
    bz_unpack_levels(levels, b + 8 * part, 1, w);
}

/* The quantiles of a normal distribution, from the QLoRA paper (Dettmers and others, 2023, appendix E). */
BZ_UNPACKER(nf4) {
    static const float levels[16] = {-1.0F,        -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
                                     -0.09105004F, 0.0F,         0.07958030F,  0.16093020F,  0.24611230F,  0.33791524F,
                                     0.44070983F,  0.56261700F,  0.72295684F,  1.0F};
    bz_unpack_levels(levels, b + 8 * part, 1, w);
}

/* GGUF's blocks of 32 begin with their scale. The lower halves of 16 bytes come before the upper. */

BZ_FUNCTION void bz_unpack_nibbles(const bz_u8 *__restrict codes, unsigned fifth_bits, int part, int zero, float scale,
                                   float offset, float *__restrict w) {
    BZ_BYTES(low, codes);
    BZ_SIXTEEN {
        const int code = bz_field(low[i], 4, part) | (int)(fifth_bits >> 16 * part >> i & 1) << 4;
        w[i] = scale * (float)(code - zero) + offset;
    }
}

BZ_UNPACKER(q4_0) { bz_unpack_nibbles(b + 2, 0, part, 8, bz_half_at(b), -0.0F, w); }
BZ_UNPACKER(q4_1) { bz_unpack_nibbles(b + 4, 0, part, 0, bz_half_at(b), bz_half_at(b + 2), w); }
BZ_UNPACKER(q5_0) { bz_unpack_nibbles(b + 6, bz_word_at(b + 2), part, 16, bz_half_at(b), -0.0F, w); }
BZ_UNPACKER(q5_1) { bz_unpack_nibbles(b + 8, bz_word_at(b + 4), part, 0, bz_half_at(b), bz_half_at(b + 2), w); }
BZ_UNPACKER(q8_0) { BZ_SIXTEEN w[i] = bz_half_at(b) * (float)(signed char)b[2 + 16 * part + i]; }
BZ_UNPACKER(q8_1) { BZ_SIXTEEN w[i] = bz_half_at(b) * (float)(signed char)b[4 + 16 * part + i]; }

BZ_FUNCTION void bz_unpack_halves(const float *levels, const bz_u8 *__restrict b, int part, float scale,
                                  float *__restrict w) {
    BZ_BYTES(codes, b);
    BZ_SIXTEEN codes[i] = bz_field(codes[i], 4, part);
    BZ_LOOK_UP(levels, codes, scale, w);
}

BZ_FUNCTION void bz_unpack_nonlinear(const bz_u8 *__restrict codes, int part, float scale, float *__restrict w) {
    static const float levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    bz_unpack_halves(levels, codes, part, scale, w);
}

BZ_UNPACKER(iq4_nl) { bz_unpack_nonlinear(b + 2, part, bz_half_at(b), w); }

BZ_UNPACKER(mxfp4) {
    static const float doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    const float half_scale = bz_f32_of_bits(b[0] < 2 ? 0x200000U << b[0] : (b[0] - 1U) << 23);
    bz_unpack_halves(doubled, b + 1, part, half_scale, w);
}

/* Its blocks of 256 have a small scale, and some a small offset, for each 16 or 32 weights. Halves scale those. */

/* The bytes with the 2-bit fields of a part: each run of 32 gives its lowest fields first. */
BZ_FUNCTION int bz_pairs_at(int part) { return part / 8 * 32 + part % 2 * 16; }

BZ_UNPACKER(q2_k) {
    const float scale = bz_half_at(b + 80) * (float)(b[part] & 15), offset = bz_half_at(b + 82) * (float)(b[part] >> 4);
    BZ_BYTES(lows, b + 16 + bz_pairs_at(part));
    BZ_SIXTEEN w[i] = scale * (float)bz_field(lows[i], 2, part / 2 % 4) - offset;
}

BZ_UNPACKER(q3_k) {
    const int small = bz_field(b[96 + part % 8], 4, part / 8) | bz_field(b[104 + part % 4], 2, part / 4) << 4;
    const float scale = bz_half_at(b + 108) * (float)(small - 32);
    BZ_BYTES(lows, b + 32 + bz_pairs_at(part));
    BZ_BYTES(highs, b + part % 2 * 16);
    BZ_SIXTEEN {
        const int low = bz_field(lows[i], 2, part / 2 % 4);
        w[i] = scale * (float)((low | bz_field(highs[i], 1, part / 2) << 2) - 4);
    }
}

/* Of eight numbers of six bits, spread over twelve bytes: a scale if `which` is 0, and else an offset. */
BZ_FUNCTION float bz_six_bits(const bz_u8 *b, int which, int index) {
    const int first = b[4 + 4 * which + index % 4];
    const int small = index < 4 ? first & 63 : bz_field(b[8 + index], 4, which) | first >> 6 << 4;
    return bz_half_at(b + 2 * which) * (float)small;
}

BZ_UNPACKER(q4_k) {
    const float scale = bz_six_bits(b, 0, part / 2), offset = bz_six_bits(b, 1, part / 2);
    BZ_BYTES(lows, b + 16 + part / 4 * 32 + part % 2 * 16);
    BZ_SIXTEEN w[i] = scale * (float)bz_field(lows[i], 4, part / 2 % 2) - offset;
}

BZ_UNPACKER(q5_k) {
    const float scale = bz_six_bits(b, 0, part / 2), offset = bz_six_bits(b, 1, part / 2);
    BZ_BYTES(lows, b + 48 + part / 4 * 32 + part % 2 * 16);
    BZ_BYTES(highs, b + 16 + part % 2 * 16);
    BZ_SIXTEEN {
        const int low = bz_field(lows[i], 4, part / 2 % 2);
        w[i] = scale * (float)(low | bz_field(highs[i], 1, part / 2) << 4) - offset;
    }
}

BZ_UNPACKER(q6_k) {
    const float scale = bz_half_at(b + 208) * (float)(signed char)b[192 + part];
    BZ_BYTES(lows, b + part / 8 * 64 + part % 4 * 16);
    BZ_BYTES(highs, b + 128 + bz_pairs_at(part));
    BZ_SIXTEEN {
        const int low = bz_field(lows[i], 4, part / 4 % 2);
        w[i] = scale * (float)((low | bz_field(highs[i], 2, part / 2 % 4) << 4) - 32);
    }
}

BZ_UNPACKER(iq4_xs) {
    const int index = part / 2;
    const int small = bz_field(b[4 + index / 2], 4, index % 2) | bz_field(b[2 + index / 4], 2, index % 4) << 4;
    bz_unpack_nonlinear(b + 8 + 16 * index, part % 2, bz_half_at(b) * (float)(small - 32), w);
}

#undef BZ_BYTES
#undef BZ_SIXTEEN
#undef BZ_UNPACKER
#endif
