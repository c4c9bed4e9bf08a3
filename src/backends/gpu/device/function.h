/* A generated kernel, for the files that compile it and keep it. */
#ifndef BZ_BACKENDS_GPU_DEVICE_FUNCTION_H
#define BZ_BACKENDS_GPU_DEVICE_FUNCTION_H

#include "backends/gpu/device/vendor.h"

enum { BZ_GPU_MOST_IN_A_PROGRAM = 32, BZ_GPU_NAME_SIZE = 72 };

extern const char bz_text_of_fusion_prelude[];

struct bz_gpu_function {
    bz_gpu_entry entry;
    bz_hash key;                 /* of its library and its source */
    char name[BZ_GPU_NAME_SIZE]; /* unique in the device */
    const char *library;
    char *source;
    atomic_bool done;  /* and then either `entry` or `failure` is set, for good */
    bz_error *failure; /* until then, that of the last attempt, and only for the thread that compiles */
    void *module;      /* in one function of each program */
};

/* Makes it done, now that it has its entry. */
void bz_gpu_function_succeed(bz_gpu_function *f);
/* Puts a program's code in the device's cache, with a note of it for each of its functions. */
void bz_gpu_store_program(const bz_gpu *gpu, const bz_gpu_compiler *compiler, bz_gpu_function *const *functions,
                          size_t count, const char *code, size_t size);
/* Makes done those of the functions that the cache has. */
void bz_gpu_load_stored(bz_gpu *gpu, const bz_gpu_compiler *compiler, bz_gpu_function *const *functions, size_t count);

#endif
