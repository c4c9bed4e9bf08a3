/* What the cards of each compute capability have. */
#include "backends/cuda/cuda.h"
#include "engine/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST = 50, TURING = 75, AMPERE = 80, ORIN = 87, HOPPER = 90, GEFORCE_BLACKWELL = 120 };

bz_gpu_properties bz_cuda_typical_card(int capability) {
    int shared_kibibytes = capability < 70                                          ? 48
                           : capability < TURING                                    ? 96
                           : capability < AMPERE                                    ? 64
                           : capability == AMPERE || capability == ORIN             ? 163
                           : capability >= HOPPER && capability < GEFORCE_BLACKWELL ? 227
                                                                                    : 99;
    return (bz_gpu_properties){.capability = capability,
                               .card_capability = capability,
                               .has_mma = capability >= TURING,
                               .cooperates = capability >= TURING,
                               .wave = 32,
                               .processors = 132,
                               .shared_bytes = shared_kibibytes << 10};
}

/* The smaller Turing chips have no tensor cores, and run mma.sync slower than plain code. Only their names tell. */
static bool is_small_turing(const char *name) {
    static const char *const marks[] = {"GTX 16", " MX",    " T400",  " T500", " T550",
                                        " T600",  " T1000", " T1200", " T2000"};
    for (size_t i = 0; i < BZ_COUNT(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

/* 80 for "8.0"; 0 unless the text has that form. */
static int parse_capability(const char *text) {
    size_t digits = strspn(text, "0123456789");
    const char *minor = text + digits + 1;
    bool is_valid = digits >= 1 && digits <= 2 && text[digits] == '.' && *minor >= '0' && *minor <= '9' && !minor[1];
    return is_valid ? (int)strtol(text, NULL, 10) * 10 + (*minor - '0') : 0;
}

bool bz_cuda_set_capability(bz_gpu *gpu, int own, bz_error *err) {
    bz_gpu_properties *p = &gpu->properties;
    char *description = gpu->device.description;
    const char *asked = getenv("BRAZE_CUDA_CAPABILITY");
    int capability = asked && *asked ? parse_capability(asked) : own;
    /* No later card has Hopper's own instructions. */
    if (capability != own && (capability < OLDEST || capability > own || capability == HOPPER))
        return bz_fail(err, BRAZE_BAD_ARGUMENT,
                       "BRAZE_CUDA_CAPABILITY is \"%.20s\", but must be the %d.%d of %s, or a lower one such as 7.5 "
                       "that is neither 9.0 nor below 5.0",
                       asked, own / 10, own % 10, description);
    p->capability = capability;
    p->card_capability = own;
    p->has_mma = capability >= TURING && !(own == TURING && is_small_turing(description));
    snprintf(p->target, sizeof p->target, "sm_%d", capability);
    if (capability == own)
        return true;
    p->shared_bytes = (int)bz_min(p->shared_bytes, bz_cuda_typical_card(capability).shared_bytes);
    /* Measured choices are stored under the description. */
    size_t length = strnlen(description, sizeof gpu->device.description - sizeof " as 00.0");
    snprintf(description + length, sizeof gpu->device.description - length, " as %s", asked);
    return true;
}

bool bz_cuda_multiplies(const bz_gpu_properties *gpu, braze_dtype type, bz_error *err) {
    if (!gpu->has_mma)
        return bz_decline(err, "it needs the tensor cores of compute capability 7.5 or later");
    return type == BRAZE_FLOAT16 || !bz_is_float(type) || gpu->capability >= AMPERE ||
           bz_decline(err, "the tensor cores of %s take float16 and 8-bit integers only", gpu->target);
}
