/* Products and convolutions of float32 whose operands are rounded to bfloat16, when the user allows it. The sums, the
 * epilogue and the result stay float32. */
#include "backends/cpu/simd/words.h"

#include <math.h>

static bool is_allowed(const bz_simd *k, bz_error *err) {
    bool is_dense = k->p->anchor->op == BZ_OP_MATMUL ||
                    (!k->form.transposed && (k->form.window.groups == 1 || bz_conv_sizes_of(k).outputs >= BZ_LINE));
    return (k->p->precision == BZ_BF16 && is_dense && bz_is_constant(k->p->inputs[1].value)) ||
           bz_decline(err, "it needs the precision bf16, constant weights, and no transposition or small groups");
}

static bool accepts_dots(const bz_simd *k, bz_error *err) {
    bool has_dots = k->form.isa == BZ_AVX512 && bz_processor_info()->has_bfloat_dots;
    return has_dots ? is_allowed(k, err) : bz_decline(err, "it needs AVX512-BF16");
}

/* Slow dot products still gain where few rows wait on the weights. Quick ones have only Winograd's to beat. */
static double dots_cost(const bz_simd *k) {
    enum { FEW_ROWS = 4 };
    bz_tensor y = bz_simd_example(k, &k->p->outputs[0]);
    if (!bz_processor_info()->are_bfloat_dots_quick && bz_count_among(&y, 0, y.rank - 1) > FEW_ROWS)
        return INFINITY;
    return k->p->anchor->op == BZ_OP_CONV ? bz_pairs_cost(k) : 1;
}

static bool prepare_dots(bz_simd *k, bz_build_env *env, bz_error *err) {
    k->products = BZ_ISA_PICK(bz_bfloat_kernels, k->form.isa);
    return bz_words_prepare(k, env, err);
}

static bool accepts_amx(const bz_simd *k, bz_error *err) { return is_allowed(k, err) && bz_suits_amx(k, err); }

static bool prepare_amx(bz_simd *k, bz_build_env *env, bz_error *err) {
    k->products = &BZ_ISA_PICK(bz_amx_kernels, k->form.isa)->bfloats;
    return bz_words_prepare(k, env, err);
}

static void run(const bz_simd *k, const bz_launch *launch) { bz_words_run(k, launch, NULL); }

#define DOTS "bfloat16 dot products", BZ_WORD_BFLOATS, accepts_dots, dots_cost, prepare_dots, run
#define AMX "bfloat16, AMX", BZ_WORD_BFLOATS, accepts_amx, NULL, prepare_amx, run
const bz_simd_method bz_simd_matmul_bfloats = {BZ_OP_MATMUL, DOTS}, bz_simd_conv_bfloats = {BZ_OP_CONV, DOTS};
const bz_simd_method bz_simd_matmul_amx_bfloats = {BZ_OP_MATMUL, AMX}, bz_simd_conv_amx_bfloats = {BZ_OP_CONV, AMX};
