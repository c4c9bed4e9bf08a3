/* Junk in fresh memory, and guards at its ends. */
#include "harness.h"
#include "runtime/guards.h"
#include "runtime/registry.h"

#include <string.h>

enum { BYTES = 10001 };

static void check_device(const char *name) {
    bz_error err = {0};
    test_device(name); /* skips */
    bz_device *device = bz_open_device(name, 1, &err);
    assert_true(bz_guard_memory(device, &err));
    bz_stream *stream = device->calls->stream_create(device, &err);
    const ptrdiff_t places[] = {0, BYTES - 1, -1, BYTES};
    for (size_t i = 0; i < BZ_COUNT(places); i++) {
        unsigned char found[BYTES];
        char *memory = device->calls->allocate(device, BYTES, false, &err);
        assert_int_equal((uintptr_t)memory % BZ_ALIGNMENT, 0);
        assert_true(device->calls->copy(stream, found, memory, BYTES, BZ_DEVICE_TO_HOST, &err));
        for (size_t at = 0; at < BYTES; at++)
            assert_int_equal(found[at], 0xff);
        assert_true(device->calls->copy(stream, memory + places[i], "", 1, BZ_HOST_TO_DEVICE, &err));
        assert_true(device->calls->wait(stream, &err));
        assert_int_equal(bz_check_guards(device, &err), places[i] >= 0 && places[i] < BYTES);
        device->calls->release(device, memory, false);
    }
    assert_non_null(strstr(err.message, "after an allocation of 10001 bytes"));
    device->calls->stream_destroy(stream);
    device->calls->close(device);
}

static void on_the_cpu(void **state) {
    (void)state;
    check_device("cpu");
}

static void on_the_gpu(void **state) {
    (void)state;
    check_device("gpu");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_the_gpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
