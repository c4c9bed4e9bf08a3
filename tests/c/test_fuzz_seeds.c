/* Replays the fuzzers' seeds: whole, with each byte changed, cut at each length, and with each allocation failing.
 * The targets check the readers' promises, and the sanitized build checks the memory. */
#include "harness.h"

#include "allocations.h"
#include "mutate.h"
#include "targets.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static const struct reader {
    const char *folder;
    fuzz_target *target;
} readers[] = {{"protobuf", fuzz_protobuf},       {"model", fuzz_model},   {"ort", fuzz_ort}, {"net", fuzz_net},
               {"net_text", fuzz_net_text},       {"minidb", fuzz_minidb}, {"npy", fuzz_npy}, {"npz", fuzz_npz},
               {"safetensors", fuzz_safetensors}, {"pb", fuzz_pb}};

typedef void seed_check(fuzz_target *target, const char *path, bz_span seed);

static void for_each_seed(const char *folder, fuzz_target *target, seed_check *check) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/%s/*", SEEDS, folder);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        bz_error err;
        bz_span seed;
        assert_true(bz_file_map(found.gl_pathv[i], &seed, &err));
        check(target, found.gl_pathv[i], seed);
        bz_file_unmap(seed);
    }
    globfree(&found);
}

static void for_each_reader(seed_check *check) {
    for (size_t i = 0; i < BZ_COUNT(readers); i++)
        for_each_seed(readers[i].folder, readers[i].target, check);
}

static void accept_whole(fuzz_target *target, const char *path, bz_span seed) {
    bz_error err = {0};
    if (!target(seed, &err))
        fail_msg("%s: %s", path, err.message);
}

/* In a block of exactly its size, so that the sanitizer sees a read past the end. */
static bool try_copy(fuzz_target *target, bz_span bytes, size_t changed, int flipped_bits) {
    bz_error err = {0};
    char *copy = malloc(bytes.size);
    assert_non_null(copy);
    memcpy(copy, bytes.bytes, bytes.size);
    copy[changed] = (char)(copy[changed] ^ flipped_bits);
    bool accepted = target((bz_span){copy, bytes.size}, &err);
    free(copy);
    return accepted;
}

static void damage(fuzz_target *target, const char *path, bz_span seed) {
    size_t refusals = 0;
    for (size_t at = 0; at < seed.size; at++) {
        refusals += !try_copy(target, (bz_span){seed.bytes, at + 1}, 0, 0);
        for (int bit = 0; bit < 8; bit++)
            refusals += !try_copy(target, seed, at, 1 << bit);
    }
    if (refusals < seed.size / 2)
        fail_msg("%s: only %zu damaged copies were refused", path, refusals);
}

/* The target itself checks that a refusal has a reason. */
static void survive(fuzz_target *target, const char *path, bz_span seed) {
    (void)path;
    bz_error err = {0};
    target(seed, &err);
}

static void change_fields(fuzz_target *target, const char *path, bz_span seed) {
    enum { STRIDE = 7 }; /* fuzz_sweep tries them all */
    size_t accepted = 0, refused = 0;
    for (size_t i = 0, end = mutation_places(seed) * MUTATIONS_OF_A_PLACE; i < end; i += STRIDE) {
        bz_text changed = {0};
        bz_error err = {0};
        if (mutate(seed, i / MUTATIONS_OF_A_PLACE, (int)(i % MUTATIONS_OF_A_PLACE), &changed))
            ++*(target((bz_span){changed.bytes, changed.size}, &err) ? &accepted : &refused);
        bz_text_free(&changed);
    }
    if (!accepted || !refused)
        fail_msg("%s: %zu changed copies ran, and %zu were refused", path, accepted, refused);
}

static void starve(fuzz_target *target, const char *path, bz_span seed) {
    for (int64_t n = 1;; n++) {
        bz_error err = {0};
        allocations_left = n;
        bool accepted = target(seed, &err), starved = allocations_left == 0;
        allocations_left = 0;
        if (!starved) {
            assert_true(accepted && (n > 1 || target == fuzz_protobuf)); /* which allocates nothing */
            return;
        }
        if (accepted || err.status != BRAZE_NO_MEMORY)
            fail_msg("%s: allocation %" PRId64 " failed, and gave \"%s\"", path, n, accepted ? "success" : err.message);
    }
}

static void seeds_are_read(void **state) {
    (void)state;
    for_each_reader(accept_whole);
}

static void models_run(void **state) {
    (void)state;
    for_each_seed("model", fuzz_run, accept_whole);
    for_each_seed("net", fuzz_run, accept_whole);
}

static void caches_are_read(void **state) {
    (void)state;
    for_each_seed("cache_entry", fuzz_cache_entry, accept_whole);
    for_each_seed("cache_file", fuzz_cache_file, accept_whole);
}

static void changed_models_are_survived(void **state) {
    (void)state;
    for_each_seed("model", fuzz_run, change_fields);
    for_each_seed("net", fuzz_run, change_fields);
}

static void conversions_survive_changes_and_failed_allocations(void **state) {
    (void)state;
    for_each_seed("convert", fuzz_convert, accept_whole);
    for_each_seed("convert", fuzz_convert, change_fields);
    for_each_seed("convert", fuzz_convert_unlimited, starve);
    for_each_seed("model", fuzz_convert, survive);
    for_each_seed("net", fuzz_convert, survive);
}

static void old_findings_are_survived(void **state) {
    (void)state;
    for_each_seed("run", fuzz_run, survive);
}

static void damage_is_survived(void **state) {
    (void)state;
    for_each_reader(damage);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    for_each_reader(starve);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_read),
                                       cmocka_unit_test(models_run),
                                       cmocka_unit_test(caches_are_read),
                                       cmocka_unit_test(changed_models_are_survived),
                                       cmocka_unit_test(conversions_survive_changes_and_failed_allocations),
                                       cmocka_unit_test(old_findings_are_survived),
                                       cmocka_unit_test(damage_is_survived),
                                       cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
