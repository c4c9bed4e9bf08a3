/* The activations of an epilogue whose result has 16 bits or fewer. */

#if BZ_CUDA_ARCH
BZ_FUNCTION float bz_quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
#endif
#if BZ_CUDA_ARCH >= 800
BZ_FUNCTION float bz_at_least(float x, float low) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    return x;
}
BZ_FUNCTION float bz_at_most(float x, float high) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}
#else
BZ_FUNCTION float bz_at_least(float x, float low) { return x < low ? low : x; }
BZ_FUNCTION float bz_at_most(float x, float high) { return x > high ? high : x; }
#endif
BZ_FUNCTION float bz_gate(float x, float argument) { return fmaf(0.5f * x, bz_quick_tanh(argument), 0.5f * x); }

/* Named as by bz_activation_name, and accurate to the last place or so of a 16-bit result. */
#define BZ_ACTIVATION(name) BZ_FUNCTION float bz_activate_##name(float x, float low, float high)
BZ_ACTIVATION(none) { return x; }
BZ_ACTIVATION(relu) { return bz_at_least(x, 0); }
BZ_ACTIVATION(clamp) { return bz_at_most(bz_at_least(x, low), high); }
BZ_ACTIVATION(leaky_relu) { return x < 0 ? low * x : x; }
BZ_ACTIVATION(sigmoid) { return __fdividef(1, 1 + __expf(-x)); }
BZ_ACTIVATION(tanh) { return bz_quick_tanh(x); }
BZ_ACTIVATION(silu) { return bz_gate(x, 0.5f * x); }
BZ_ACTIVATION(hard_swish) { return x * __saturatef(fmaf(x, 1.0f / 6, 0.5f)); }
BZ_ACTIVATION(gelu_tanh) { return bz_gate(x, x * fmaf(x * x, 0.0356774081f, 0.7978845608f)); }
/* A minimax fit of the erf form, within 2.6e-5 of it. The polynomial turns down past 7, where tanh is long since 1. */
BZ_ACTIVATION(gelu) {
    float square = fminf(x * x, 49);
    return bz_gate(x, x * fmaf(fmaf(square, -3.51517e-4f, 3.700565e-2f), square, 0.7975079f));
}
