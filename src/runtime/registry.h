/* The one table of devices and their engines. */
#ifndef BZ_RUNTIME_REGISTRY_H
#define BZ_RUNTIME_REGISTRY_H

#include "runtime/runtime.h"

enum { BZ_MAX_ENGINES = 15 };

typedef struct bz_engine_list {
    const bz_engine *items[BZ_MAX_ENGINES + 1]; /* ended by NULL */
} bz_engine_list;

/* Fails unless `name` is one that the option "device" takes. */
bool bz_check_device_name(const char *name, bz_error *err);
/* `name` is "cpu", or "gpu" or a vendor's name with perhaps ":N". */
bz_device *bz_open_device(const char *name, int threads, bz_error *err);
/* The memory of "cpu", or of a vendor's name with perhaps ":N". What follows a space, as in a label, is ignored. */
bool bz_locate_device(const char *name, bz_location *location, bz_error *err);
/* The GPU that has this memory. */
bz_device *bz_open_device_at(bz_location location, bz_error *err);
/* For "auto": a GPU as above, but not one for which kernels cannot be compiled. */
bz_device *bz_open_usable_gpu(const char *name, bz_error *err);
/* A device that runs nothing, and writes to `folder` the kernels that it compiles for a GPU such as "sm_90". */
bz_device *bz_open_target(const char *target, const char *folder, bz_error *err);
/* Adds those of `more` that `list` lacks. */
void bz_append_engines(bz_engine_list *list, const bz_engine_list *more);
/* The engines named in `names`, which commas separate. */
bool bz_named_engines(const bz_device *device, const char *names, bz_engine_list *engines, bz_error *err);
/* Those, and then the rest of the device's own. */
bool bz_order_engines(const bz_device *device, const char *names, bz_engine_list *engines, bz_error *err);

#endif
