#include "runtime/registry.h"

#include "backends/backends.h"
#include "backends/cpu/onednn.h"
#include "base/ranks.h"
#include "os/match.h"
#include "os/processors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct device_kind {
    const char *name;
    bz_memory_kind memory;
    bz_device *(*open)(int number, bz_error *err); /* threads on the CPU, else the card's index */
    bz_engine_list engines;                        /* in order of preference */
    bz_engine_list on_request;
} device_kind;

static const device_kind kinds[] = {
    {"cpu",
     BZ_MEMORY_HOST,
     bz_cpu_open,
     {{&bz_simd_engine, &bz_cpu_fuser_engine, &bz_reference_engine}},
     {{&bz_simd_direct_engine, &bz_cc_engine, &bz_onednn_engine}}},
    {"cuda",
     BZ_MEMORY_CUDA,
     bz_cuda_open,
     {{&bz_depthwise_engine, &bz_low_bit_mma_engine, &bz_decode_engine, &bz_low_bit_engine, &bz_hopper_engine,
       &bz_mma_engine, &bz_flash_engine, &bz_cublas_engine, &bz_cudnn_engine, &bz_gpu_fuser_engine}}},
    {"hip",
     BZ_MEMORY_HIP,
     bz_hip_open,
     {{&bz_depthwise_engine, &bz_decode_engine, &bz_low_bit_engine, &bz_rocblas_engine, &bz_miopen_engine,
       &bz_gpu_fuser_engine}}},
};

/* So that one list of engines serves both GPU vendors, and older names still work. */
static const struct {
    const char *name;
    const bz_engine *engine;
} aliases[] = {{"cublas", &bz_rocblas_engine},
               {"cudnn", &bz_miopen_engine},
               {"miopen", &bz_cudnn_engine},
               {"ideep", &bz_onednn_engine},
               {"mkldnn", &bz_onednn_engine}};

/* Whether `name` is `word`, perhaps with a card's index. */
static bool names_card(const char *name, const char *word, int *index) {
    size_t length = strcspn(name, ":");
    const char *digits = name + length + (name[length] != 0);
    size_t digit_count = strspn(digits, "0123456789");
    *index = digit_count ? (int)strtol(digits, NULL, 10) : BZ_OWN_GPU;
    return strlen(word) == length && strncmp(word, name, length) == 0 &&
           (!name[length] || (digit_count > 0 && digit_count < 4 && !digits[digit_count]));
}

/* NULL if `name` is no kind's name. */
static const device_kind *parse_name(const char *name, int *index) {
    for (const device_kind *kind = kinds; kind < kinds + BZ_COUNT(kinds); kind++)
        if (names_card(name, kind->name, index) && (kind->memory != BZ_MEMORY_HOST || !strchr(name, ':')))
            return kind;
    return NULL;
}

bool bz_check_device_name(const char *name, bz_error *err) {
    int index;
    if (strcmp(name, "auto") == 0 || names_card(name, "gpu", &index) || parse_name(name, &index))
        return true;
    bz_text known = {0};
    for (const device_kind *kind = kinds; kind < kinds + BZ_COUNT(kinds); kind++)
        bz_print(&known, "%s%s, ", kind->name, kind->memory == BZ_MEMORY_HOST ? "" : "[:N]");
    if (bz_text_get(&known, err))
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "unknown device \"%s\": expected %sgpu or auto", name, known.bytes);
    bz_text_free(&known);
    return false;
}

static const device_kind *kind_at(bz_location location) {
    const device_kind *kind = kinds;
    while (kind->memory != location.kind)
        kind++;
    return kind;
}

static const device_kind *kind_of(const bz_device *device) { return kind_at(device->location); }

static bz_device *open_kind(const device_kind *kind, int number, bz_error *err) {
    bz_device *device = kind->open(number, err);
    if (device)
        device->engines = kind->engines.items;
    return device;
}

/* The first vendor that is present. If none is, the error has each one's reason. */
static bz_device *open_any_gpu(int index, bz_error *err) {
    bz_error_set(err, BRAZE_NO_DEVICE, "no GPU");
    const char *separator = ": ";
    for (const device_kind *kind = kinds; kind < kinds + BZ_COUNT(kinds); kind++) {
        bz_error reason;
        if (kind->memory == BZ_MEMORY_HOST)
            continue;
        bz_device *device = open_kind(kind, index, &reason);
        if (device)
            return device;
        bz_error_set(err, BRAZE_NO_DEVICE, "%s%s%s", err->message, separator, reason.message);
        separator = "; ";
    }
    return NULL;
}

bz_device *bz_open_device(const char *name, int threads, bz_error *err) {
    int index;
    const device_kind *kind = parse_name(name, &index);
    if (!kind)
        return bz_check_device_name(name, err) ? open_any_gpu(index, err) : NULL;
    int neighbours = bz_launched_ranks().local_count;
    if (threads == 0 && neighbours > 1)
        threads = bz_processors_shared(neighbours);
    return open_kind(kind, kind->memory == BZ_MEMORY_HOST ? threads : index, err);
}

bool bz_locate_device(const char *name, bz_location *location, bz_error *err) {
    char word[16];
    int index;
    snprintf(word, sizeof word, "%.*s", (int)strcspn(name, " "), name);
    const device_kind *kind = parse_name(word, &index);
    if (!kind)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found the device \"%s\", but expected cpu, cuda:N or hip:N", name);
    *location = (bz_location){kind->memory, index == BZ_OWN_GPU ? 0 : index};
    return true;
}

bz_device *bz_open_device_at(bz_location location, bz_error *err) {
    return open_kind(kind_at(location), location.index, err);
}

bz_device *bz_open_usable_gpu(const char *name, bz_error *err) {
    bz_device *device = bz_open_device(name, 0, err);
    if (!device || bz_gpu_has_compiler(device, err))
        return device;
    bz_error_prefix(err, "%s (%s) has no compiler", device->name, device->description);
    device->calls->close(device);
    return NULL;
}

bz_device *bz_open_target(const char *target, const char *folder, bz_error *err) {
    bool is_nvidia = strncmp(target, "sm_", 3) == 0;
    if (!is_nvidia && strncmp(target, "gfx", 3) != 0) {
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "unknown target \"%s\": expected one like sm_90 or gfx942", target);
        return NULL;
    }
    bz_device *device = (is_nvidia ? bz_cuda_open_target : bz_hip_open_target)(target, folder, err);
    if (device)
        device->engines = kind_of(device)->engines.items;
    return device;
}

static bool is_named(const char *known, const char *name, size_t length) {
    return strlen(known) == length && bz_equal_caseless(known, name, length);
}

static bool answers_to(const bz_engine *engine, const char *name, size_t length) {
    for (size_t i = 0; i < BZ_COUNT(aliases); i++)
        if (aliases[i].engine == engine && is_named(aliases[i].name, name, length))
            return true;
    return is_named(engine->name, name, length);
}

static void append(bz_engine_list *list, const bz_engine *engine) {
    int at = 0;
    while (list->items[at] && list->items[at] != engine)
        at++;
    list->items[at] = engine;
}

void bz_append_engines(bz_engine_list *list, const bz_engine_list *more) {
    for (const bz_engine *const *engine = more->items; *engine; engine++)
        append(list, *engine);
}

static bool fail_unknown_engine(const bz_device *device, const bz_engine_list *known, const char *name, size_t length,
                                bz_error *err) {
    bz_text names = {0};
    for (const bz_engine *const *engine = known->items; *engine; engine++)
        bz_print(&names, "%s%s", engine == known->items ? "" : ", ", (*engine)->name);
    if (bz_text_get(&names, err))
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "unknown engine \"%.*s\": %s has %s", (int)length, name, device->name,
                     names.bytes);
    bz_text_free(&names);
    return false;
}

bool bz_named_engines(const bz_device *device, const char *names, bz_engine_list *engines, bz_error *err) {
    const device_kind *kind = kind_of(device);
    bz_engine_list known = kind->engines;
    bz_append_engines(&known, &kind->on_request);
    *engines = (bz_engine_list){0};
    for (size_t length; *names; names += length + (names[length] != 0)) {
        length = strcspn(names, ",");
        const bz_engine *const *engine = known.items;
        while (*engine && !answers_to(*engine, names, length))
            engine++;
        if (!*engine)
            return fail_unknown_engine(device, &known, names, length, err);
        append(engines, *engine);
    }
    return true;
}

bool bz_order_engines(const bz_device *device, const char *names, bz_engine_list *engines, bz_error *err) {
    if (!bz_named_engines(device, names, engines, err))
        return false;
    bz_append_engines(engines, &kind_of(device)->engines);
    return true;
}
