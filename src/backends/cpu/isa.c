/* Finding out what the processor offers. */
#include "backends/cpu/isa.h"

#include "os/lock.h"
#include "os/match.h"
#include "os/processors.h"

#include <stdlib.h>

static const char *const keywords[] = {[BZ_BASELINE] = "baseline", [BZ_AVX2] = "avx2", [BZ_AVX512] = "avx512"};
static bz_processor processor;
static bool has_amx;

#ifdef __x86_64__
#include <cpuid.h>

static const char baseline_name[] = "SSE2";

/* Every processor with AVX2 and FMA also has F16C. */
static void find_instruction_sets(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    processor.best = wide ? BZ_AVX512 : BZ_AVX2;
    processor.has_byte_dots[BZ_AVX512] = wide && __builtin_cpu_supports("avx512vnni");
    enum { AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 }; /* older compilers have no names for these */
    unsigned later = 0, last_leaf = 0, unused;
    if (__get_cpuid_count(7, 0, &last_leaf, &unused, &unused, &unused) && last_leaf >= 1)
        __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    processor.has_byte_dots[BZ_AVX2] = later & AVX_VNNI;
    processor.has_bfloat_dots = wide && later & AVX512_BF16;
    processor.are_bfloat_dots_quick = __builtin_cpu_is("amd");
}

static void ask_for_amx(void) {
    enum { BF16_TILE_INT8 = 1 << 22 | 1 << 24 | 1 << 25 };
    unsigned features = 0, unused;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    has_amx = (features & BF16_TILE_INT8) == BF16_TILE_INT8 && bz_processor_request_amx();
}
#else
static const char baseline_name[] = "NEON";

static void find_instruction_sets(void) { processor.has_byte_dots[BZ_BASELINE] = bz_processor_has_arm_dots(); }

static void ask_for_amx(void) {}
#endif

static int64_t cache_size(int level, int64_t usual) {
    int64_t bytes = bz_processor_cache_size(level);
    return bytes >= usual / 4 && bytes <= usual * 8 ? bytes : usual;
}

static void examine(void) {
    find_instruction_sets();
    processor.l1 = cache_size(1, 32 << 10);
    processor.l2 = cache_size(2, processor.best == BZ_AVX512 ? 1 << 20 : 512 << 10);
}

const bz_processor *bz_processor_info(void) {
    static bz_once once;
    bz_call_once(&once, examine);
    return &processor;
}

bool bz_processor_grants_amx(void) {
    static bz_once once;
    bz_call_once(&once, ask_for_amx);
    return has_amx;
}

/* What BRAZE_ISA asks for, or the best without it; -1 for a set that cannot be had. */
static int wanted_isa(void) {
    const char *keyword = getenv("BRAZE_ISA");
    int best = (int)bz_processor_info()->best;
    if (!keyword || !*keyword)
        return best;
    for (int isa = 0; isa < (int)BZ_COUNT(keywords) && isa <= best; isa++)
        if (bz_equal_caseless(keyword, keywords[isa], SIZE_MAX))
            return isa;
    return -1;
}

bz_isa bz_isa_current(void) {
    int isa = wanted_isa();
    return isa < 0 ? bz_processor_info()->best : (bz_isa)isa;
}

bool bz_isa_check(bz_error *err) {
    if (wanted_isa() >= 0)
        return true;
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "BRAZE_ISA is \"%.40s\", but this processor takes baseline%s%s",
                   getenv("BRAZE_ISA"), processor.best >= BZ_AVX2 ? ", avx2" : "",
                   processor.best >= BZ_AVX512 ? ", avx512" : "");
}

const char *bz_isa_name(bz_isa isa) { return isa == BZ_AVX512 ? "AVX-512" : isa == BZ_AVX2 ? "AVX2" : baseline_name; }
