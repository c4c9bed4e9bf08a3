/* The shared GPU layer: memory, copies, compiling, launches and recordings. */
#include "backends/gpu/gpu.h"
#include "engine/slabs.h"
#include "harness.h"
#include "plan/step.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define must(call)                         \
    do {                                   \
        if (!(call))                       \
            fail_msg("%s", f.err.message); \
    } while (0)

enum { THREADS = 256, COUNT = 4 * THREADS };

typedef struct fixture {
    bz_device *device;
    const bz_device_calls *calls;
    bz_stream *stream;
    void *memory;
    bz_error err;
    uint32_t scale; /* tells the threads apart */
} fixture;

static fixture begin(size_t bytes) {
    fixture f = {.device = test_device("gpu")};
    f.calls = f.device->calls;
    must(f.stream = f.calls->stream_create(f.device, &f.err));
    must(f.memory = f.calls->allocate(f.device, bytes, false, &f.err));
    assert_int_equal((uintptr_t)f.memory % BZ_ALIGNMENT, 0);
    return f;
}

static void end(fixture *f) {
    f->calls->release(f->device, f->memory, false);
    f->calls->stream_destroy(f->stream);
}

/* The host's memory is overwritten right after each copy, and the pieces fall across the staging halves. */
static void copies_survive_reuse_of_host_memory(void **state) {
    (void)state;
    static const size_t pieces[] = {1, 700001, 3, 1500000, 5 << 20, 2 << 20, 255, 900000, 900000, 900000};
    size_t total = 0;
    for (size_t i = 0; i < BZ_COUNT(pieces); i++)
        total += pieces[i];
    fixture f = begin(total);
    unsigned char *host = test_malloc(total);
    for (size_t i = 0, at = 0; i < BZ_COUNT(pieces); at += pieces[i++]) {
        for (size_t j = 0; j < pieces[i]; j++)
            host[j] = (unsigned char)((at + j) % 251);
        must(f.calls->copy(f.stream, (char *)f.memory + at, host, pieces[i], BZ_HOST_TO_DEVICE, &f.err));
        memset(host, 0, pieces[i]);
    }
    must(f.calls->copy(f.stream, host, f.memory, total, BZ_DEVICE_TO_HOST, &f.err));
    for (size_t j = 0; j < total; j++)
        if (host[j] != j % 251)
            fail_msg("byte %zu is %d", j, host[j]);
    test_free(host);
    end(&f);
}

static void running_out_of_memory_gives_the_size(void **state) {
    (void)state;
    fixture f = begin(0);
    assert_null(f.calls->allocate(f.device, (size_t)1 << 44, false, &f.err));
    assert_int_equal(f.err.status, BRAZE_NO_MEMORY);
    assert_non_null(strstr(f.err.message, "17592186044416 bytes"));
    end(&f);
}

/* `body` sees the array x and its own position i. */
static bz_gpu_function *kernel(fixture *f, const char *body) {
    char source[1024];
    snprintf(source, sizeof source,
             "BZ_KERNEL(%d) BZ_ENTRY(bz_u32 *x, bz_u32 number) {\n BZ_AWAIT_PREVIOUS();\n"
             " bz_u32 t = threadIdx.x, i = blockIdx.x * blockDim.x + t;\n %s\n}\n",
             THREADS, body);
    return bz_gpu_function_create(f->device, "test", NULL, source, &f->err);
}

static bool launch(fixture *f, bz_gpu_function *function, uint32_t number) {
    bz_gpu_grid grid = {.blocks = {COUNT / THREADS}, .threads = {THREADS}};
    return function && bz_gpu_launch(f->stream, function, &grid, (void *[]){(void *)&f->memory, &number}, &f->err);
}

/* Whether each x[i] is scale * i + offset. */
static bool holds(fixture *f, uint32_t scale, uint32_t offset) {
    uint32_t x[COUNT];
    bool same = f->calls->copy(f->stream, x, f->memory, sizeof x, BZ_DEVICE_TO_HOST, &f->err);
    for (uint32_t i = 0; same && i < COUNT; i++)
        same = x[i] == scale * i + offset;
    return same;
}

static void one_bad_kernel_fails_alone(void **state) {
    (void)state;
    fixture f = begin(COUNT * sizeof(uint32_t));
    bz_gpu_function *before = kernel(&f, "x[i] = 2 * i + number;"), *bad = kernel(&f, "x[i] = never_declared;");
    bz_gpu_function *after = kernel(&f, "x[i] += i;");
    assert_ptr_equal(before, kernel(&f, "x[i] = 2 * i + number;"));
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_false(bz_gpu_function_wait(f.device, bad, NULL, &f.err));
        assert_non_null(strstr(f.err.message, "never_declared"));
    }
    must(launch(&f, before, 7) && launch(&f, after, 0));
    assert_true(holds(&f, 3, 7));
    end(&f);
}

static void a_recording_runs_only_when_replayed(void **state) {
    (void)state;
    fixture f = begin(COUNT * sizeof(uint32_t));
    bz_gpu_function *add = kernel(&f, "x[i] = x[i] * 2 + number;");
    must(launch(&f, kernel(&f, "x[i] = i;"), 0));
    must(f.calls->record_begin(f.stream, &f.err) && launch(&f, add, 1) && launch(&f, add, 3));
    bz_recording *recording = f.calls->record_end(f.stream, &f.err);
    must(recording);
    assert_true(holds(&f, 1, 0));
    must(f.calls->replay(f.stream, recording, &f.err) && f.calls->replay(f.stream, recording, &f.err));
    assert_true(holds(&f, 16, 25));
    f.calls->recording_destroy(f.stream, recording);
    end(&f);
}

static void *compile_and_run(void *argument) {
    fixture *f = argument;
    char own[64];
    uint32_t scale = f->scale;
    snprintf(own, sizeof own, "x[i] = %u * i;", scale);
    bz_pool *pool = bz_pool_create(2, &f->err);
    bz_gpu_function *first = kernel(f, own), *shared = kernel(f, "x[i] += number + 1;");
    bool ok = first && bz_device_enter(f->device, &f->err) && bz_gpu_function_wait(f->device, first, pool, &f->err) &&
              launch(f, first, 0) && launch(f, shared, 4) && holds(f, scale, 5);
    bz_pool_destroy(pool);
    return ok ? f : NULL;
}

static void threads_share_a_device(void **state) {
    (void)state;
    fixture fixtures[3];
    pthread_t threads[BZ_COUNT(fixtures)];
    for (size_t i = 0; i < BZ_COUNT(fixtures); i++) {
        fixtures[i] = begin(COUNT * sizeof(uint32_t));
        fixtures[i].scale = (uint32_t)i + 2;
    }
    for (size_t i = 0; i < BZ_COUNT(fixtures); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compile_and_run, &fixtures[i]), 0);
    for (size_t i = 0; i < BZ_COUNT(fixtures); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        if (!result)
            fail_msg("thread %zu: %s", i, fixtures[i].err.message);
        end(&fixtures[i]);
    }
}

#define WAVE_SUM(lanes) "bz_u32 s = 1; for (int m = 1; m < " lanes "; m *= 2) s += bz_shuffle_word(s, m); x[i] = s;"
#define REVERSAL(barrier) "BZ_SHARED bz_u32 s[256]; s[t] = i + number; " barrier " x[i] = s[255 - t] + 2 * t - 255;"

static void waves_and_blocks_cooperate(void **state) {
    (void)state;
    fixture f = begin(COUNT * sizeof(uint32_t));
    must(launch(&f, kernel(&f, WAVE_SUM("BZ_WAVE")), 0));
    assert_true(holds(&f, 0, (uint32_t)bz_gpu_properties_of(f.device)->wave));
    must(launch(&f, kernel(&f, REVERSAL("__syncthreads();")), 9));
    assert_true(holds(&f, 1, 9));
    end(&f);
}

/* On a real GPU these are undefined. */
static void the_stand_in_exposes_planted_bugs(void **state) {
    (void)state;
    if (!strstr(test_device("gpu")->description, "stand-in"))
        skip_because("it needs the stand-in GPU");
    fixture f = begin(COUNT * sizeof(uint32_t));
    uint32_t wave = (uint32_t)bz_gpu_properties_of(f.device)->wave;
    must(launch(&f, kernel(&f, REVERSAL("")), 9));
    assert_false(holds(&f, 1, 9));
    must(launch(&f, kernel(&f, WAVE_SUM("32")), 0));
    assert_int_equal(holds(&f, 0, wave), wave == 32);
    must(launch(&f, kernel(&f, "if (t < 128) __syncthreads();"), 0));
    assert_false(f.calls->wait(f.stream, &f.err));
    must(launch(&f, kernel(&f, "if (t % 2) x[i] = bz_shuffle_word(t, 2);"), 0));
    assert_false(f.calls->wait(f.stream, &f.err));
    end(&f);
}

static void slabs_waste_little_and_all_go_back(void **state) {
    (void)state;
    enum { PIECES = 40, BYTES = 9 << 17 /* a little over half of a page */ };
    fixture f = begin(1);
    bz_slabs slabs = {f.device};
    char *pieces[PIECES] = {0};
    size_t total = 0;
    for (int i = 0; i < PIECES; i++) {
        must(pieces[i] = bz_slabs_allocate(&slabs, BYTES, &f.err));
        for (int j = 0; j < i; j++)
            assert_true((uintptr_t)pieces[i] - (uintptr_t)pieces[j] >= BYTES &&
                        (uintptr_t)pieces[j] - (uintptr_t)pieces[i] >= BYTES);
        must(f.calls->copy(f.stream, pieces[i] + BYTES - sizeof i, &i, sizeof i, BZ_HOST_TO_DEVICE, &f.err));
    }
    must(f.calls->wait(f.stream, &f.err));
    for (size_t i = 0; i < slabs.list.count; i++)
        total += slabs.list.items[i].bytes;
    assert_in_range(total, PIECES * BYTES, PIECES * BYTES / 4 * 5);
    for (int i = 0; i < PIECES; i++)
        bz_slabs_release(&slabs, pieces[i * 7 % PIECES]);
    assert_int_equal(slabs.list.count, 0);
    bz_free(slabs.list.items);
    end(&f);
}

static void a_wide_mix_of_bindings_keeps_its_recordings(void **state) {
    (void)state;
    enum { PLACES = 2 * BZ_RECORDINGS, ROUNDS = 4, SETTLING = 2 * BZ_SIGHTINGS };
    fixture f = begin((size_t)(PLACES + 1) * BZ_ALIGNMENT);
    test_bench bench;
    test_bench_open(&bench, f.device, NULL);
    bz_graph *g = bz_graph_create(&f.err);
    bz_output(g, bz_unary(g, BZ_ABS, bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(4))));
    bz_plan *plan = bz_plan_create(g, &bench.options, &f.err);
    must(plan);
    void *x = (char *)f.memory + (size_t)PLACES * BZ_ALIGNMENT, *y = NULL;
    bz_bindings bindings = {NULL, &x, &y};
    for (size_t run = 0; run < (size_t)ROUNDS * PLACES; run++) {
        y = (char *)f.memory + run % PLACES * BZ_ALIGNMENT;
        must(bz_plan_enqueue(plan, &bindings, &f.err));
    }
    int64_t replays = bz_plan_replays(plan);
    assert_int_equal(replays, (ROUNDS - 1) * BZ_RECORDINGS);
    /* The last place has no recording, and gets one once the others have fallen out of use. */
    for (int run = 0; run < SETTLING; run++)
        must(bz_plan_enqueue(plan, &bindings, &f.err));
    assert_in_range(bz_plan_replays(plan) - replays, BZ_SIGHTINGS, SETTLING - 1);
    must(f.calls->wait(bench.options.stream, &f.err));
    bz_plan_destroy(plan);
    test_bench_close(&bench);
    end(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_survive_reuse_of_host_memory),
        cmocka_unit_test(running_out_of_memory_gives_the_size),
        cmocka_unit_test(one_bad_kernel_fails_alone),
        cmocka_unit_test(a_recording_runs_only_when_replayed),
        cmocka_unit_test(a_wide_mix_of_bindings_keeps_its_recordings),
        cmocka_unit_test(slabs_waste_little_and_all_go_back),
        cmocka_unit_test(threads_share_a_device),
        cmocka_unit_test(waves_and_blocks_cooperate),
        cmocka_unit_test(the_stand_in_exposes_planted_bugs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
