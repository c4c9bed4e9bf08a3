/* What the readers and writers promise beyond what the command line shows. */
#include "harness.h"

#include "formats/model_file.h"
#include "formats/protobuf.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define BYTES(literal) ((bz_span){literal, sizeof(literal) - 1})

static const bz_schema schema = {"Sample", {[1] = BZ_VARINT, [2] = BZ_FIXED32, [3] = BZ_BYTES}};

static void packed_and_single_numbers_read_as_one_list(void **state) {
    (void)state;
    bz_span bytes = BYTES("\x08\x01"                                 /* 1 */
                          "\x0a\x00"                                 /* an empty run */
                          "\xfa\x07\x01z"                            /* field 127, which is skipped */
                          "\x0a\x03\xac\x02\x03"                     /* 300, 3 */
                          "\x12\x08\x00\x00\x80\x3f\x00\x00\x00\xc0" /* the floats 1, -2 */
                          "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01" /* -1 */);
    static const int64_t expected[] = {1, 300, 3, -1};
    bz_error err;
    bz_message m;
    assert_true(bz_message_open(&m, &schema, bytes, &err));
    size_t count = 0;
    for (bz_cursor c = bz_each(&m, 1); count < BZ_COUNT(expected) && bz_next(&c); count++)
        assert_int_equal(c.value, expected[count]);
    assert_int_equal(count, BZ_COUNT(expected));
    assert_int_equal(m.fields[1].count, count);
    assert_int_equal(m.fields[2].count, 2);
    assert_true(bz_float_from_bits(m.fields[2].value) == -2);
}

static void malformed_messages_are_refused(void **state) {
    (void)state;
    const struct {
        bz_span bytes;
        const char *message;
    } cases[] = {
        {BYTES("\x08"), "the Sample has no whole field at its byte 0"},
        {BYTES("\x08\x01\x00\x00"), "the Sample has no whole field at its byte 2"},
        {BYTES("\x0b"), "the Sample has no whole field at its byte 0"},
        {BYTES("\x08\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x00"), "the Sample has no whole field at its byte 0"},
        {BYTES("\x1a\x05xy"), "field 3 of the Sample needs 5 bytes, but 2 are left"},
        {BYTES("\x18\x05"), "field 3 of the Sample holds an integer, but should hold bytes"},
        {BYTES("\x12\x05vwxyz"), "field 2 of the Sample holds bytes, but should hold a float"},
        {BYTES("\x0a\x01\x80"), "field 1 of the Sample holds bytes, but should hold an integer"},
    };
    for (size_t i = 0; i < BZ_COUNT(cases); i++) {
        bz_error err;
        bz_message m;
        assert_false(bz_message_open(&m, &schema, cases[i].bytes, &err));
        assert_string_equal(err.message, cases[i].message);
    }
}

static void weights_stay_in_the_copy_of_the_file(void **state) {
    (void)state;
    bz_error err;
    bz_model *model = bz_model_open(SEEDS "/model/attention.onnx", &err);
    assert_non_null(model);
    const bz_tensor *w = model->values[model->graphs[0]->nodes[0].inputs.items[0]].initializer;
    assert_true(bz_tensor_real(w, 5) == 6);
    braze_string copy = bz_model_bytes(model);
    assert_in_range((uintptr_t)w->data, (uintptr_t)copy.bytes, (uintptr_t)copy.bytes + copy.size - 1);
    bz_model_close(model);
}

static void captures_come_from_any_depth(void **state) {
    (void)state;
    bz_error err;
    bz_model *model = bz_model_open(SEEDS "/model/control.onnx", &err);
    assert_non_null(model);
    const bz_source_node *loop = &model->graphs[0]->nodes[1], *branch = &loop->attributes[0].graph->nodes[0];
    assert_string_equal(loop->op, "Loop");
    assert_int_equal(loop->inputs.items[1], BZ_ABSENT);
    assert_int_equal(loop->captures.count, 1);
    assert_string_equal(model->values[loop->captures.items[0]].name, "late");
    assert_int_equal(branch->captures.count, 2); /* both branches use v */
    assert_int_equal(model->graph_count, 4);
    bz_model_close(model);
}

static void a_failed_write_leaves_the_earlier_file(void **state) {
    (void)state;
    char folder[] = "/tmp/braze-test-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/file", folder);
    bz_error err;
    assert_true(bz_file_write(path, (bz_span[]){BYTES("go"), BYTES("od")}, 2, &err));

    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){6, usual.rlim_max});
    bool written = bz_file_write(path, &BYTES("far too long"), 1, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(written);
    assert_string_equal(err.message, "cannot write: File too large");

    bz_span contents;
    assert_true(bz_file_map(path, &contents, &err));
    assert_true(bz_span_is(contents, "good"));
    bz_file_unmap(contents);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0); /* so nothing else was left there */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_and_single_numbers_read_as_one_list), cmocka_unit_test(malformed_messages_are_refused),
        cmocka_unit_test(weights_stay_in_the_copy_of_the_file),       cmocka_unit_test(captures_come_from_any_depth),
        cmocka_unit_test(a_failed_write_leaves_the_earlier_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
