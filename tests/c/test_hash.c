/* The hashes that stand for names, constants and kernels cannot be made to collide, and the stored ones never change.
 */
#include "base/digest.h"
#include "harness.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static const char *program;

static uint64_t hash_of_a_name(void) { return bz_hash_string((bz_hash){0}, "conv1.weight").low; }

static void each_process_has_its_own_key(void **state) {
    (void)state;
    char ours[32];
    (void)snprintf(ours, sizeof ours, "%" PRIu64, hash_of_a_name());
    pid_t child;
    int status = -1;
    assert_int_equal(posix_spawn(&child, program, NULL, NULL, (char *[]){(char *)program, ours, NULL}, NULL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void every_bit_and_the_length_count(void **state) {
    (void)state;
    bz_table seen = {0};
    bz_error err;
    size_t made = 0;
    for (size_t size = 0; size <= 40; size++)
        for (size_t bit = 0; bit <= 8 * (sizeof(bz_hash) + size); bit++, made++) {
            struct {
                bz_hash seed;
                unsigned char bytes[48];
            } message = {0};
            ((unsigned char *)&message)[bit / 8] = (unsigned char)(1U << bit % 8); /* the last lies past the end */
            assert_true(bz_table_put(&seen, bz_hash_bytes(message.seed, message.bytes, size), &seen, &err));
        }
    assert_int_equal(seen.count, made);
    bz_table_free(&seen);
}

/* The expected values are those of Python's hashlib.blake2b, with digest_size=16 and the seed as its salt. */
static void the_digest_is_blake2b(void **state) {
    (void)state;
    static const struct {
        size_t size;
        bz_hash digest;
    } cases[] = {
        {0, {0x69e25bd5c2c15b09U, 0x01f7d7ec523dd149U}},   {3, {0x24a23b495925befaU, 0x55b109f9d1e66930U}},
        {128, {0xb19379fd629f25f0U, 0x90c247b2722ef4a2U}}, {129, {0x468499cbeb86741aU, 0x45e9b5e41849f399U}},
        {300, {0x67dda99e56a1cfecU, 0xe172ddb8a3714ceaU}},
    };
    unsigned char bytes[300];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(i % 251);
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        assert_true(bz_hash_equal(bz_digest_bytes((bz_hash){1, 2}, bytes, cases[i].size), cases[i].digest));
}

int main(int argc, char **argv) {
    if (argc > 1)
        return strtoull(argv[1], NULL, 10) == hash_of_a_name();
    program = argv[0];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_process_has_its_own_key),
        cmocka_unit_test(every_bit_and_the_length_count),
        cmocka_unit_test(the_digest_is_blake2b),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
