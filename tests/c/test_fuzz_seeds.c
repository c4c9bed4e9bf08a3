/* Replays the fuzzers' seeds: whole, with each byte changed, cut at each length, and with each allocation failing.
 * The targets check the readers' promises, and the sanitized build checks the memory. */
#include "harness.h"

#include "allocations.h"
#include "targets.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static const struct reader {
    const char *folder;
    fuzz_target *target;
} readers[] = {
    {"model", fuzz_model}, {"npy", fuzz_npy}, {"npz", fuzz_npz}, {"safetensors", fuzz_safetensors}, {"pb", fuzz_pb}};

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

static void starve(fuzz_target *target, const char *path, bz_span seed) {
    for (int64_t n = 1;; n++) {
        bz_error err = {0};
        allocations_left = n;
        bool accepted = target(seed, &err), starved = allocations_left == 0;
        allocations_left = 0;
        if (!starved) {
            assert_true(accepted && n > 1);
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
    const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_read), cmocka_unit_test(models_run),
                                       cmocka_unit_test(damage_is_survived),
                                       cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
