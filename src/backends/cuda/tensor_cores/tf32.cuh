/* float32 numbers as the tensor cores take them, which is without their last 13 bits. */

#if BZ_CUDA_ARCH
BZ_FUNCTION bz_u32 bz_round_tf32(float x) {
    bz_u32 bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}
#endif

/* The parts add up to x, within its last place. If x is not finite, or rounds to infinity, `low` is not finite. */
BZ_FUNCTION void bz_split_tf32(float x, bz_u32 &high, bz_u32 &low) {
    high = (bz_bits_of_f32(x) + 0x1000) & 0xffffe000;
    low = bz_bits_of_f32(x - bz_f32_of_bits(high));
}
